from typing import Any, Callable, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.xla.backend import _XLABackend
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning.pytorch.strategies.launchers.supervised.launching import _supervise, _supervised_gatherer
from lightning_tpu.graft import Amend


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    """
    Note:
        - The workers are forked, so only what is sent back needs to be picklable.
        - The Trainer, its module, callbacks and loggers end up as rank 0 has left them.
        - An error on any rank ends all workers, and is raised in the main process.
    """

    # Whether the last `fit` ended without sending back a state worth saving
    _lost_state = False

    def _gatherer_class(self) -> Optional[type]:
        return _supervised_gatherer()

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        self._ran_exception_hooks = False
        if self._strategy.num_processes == 1:
            return function(*args, **kwargs)
        return _supervise(self, _XLABackend(self._strategy.num_processes), trainer, function, args, kwargs)
