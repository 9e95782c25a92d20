from collections.abc import Callable
from typing import Any, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.stopping import _requested_signal
from lightning.fabric.strategies.launchers.xla_script import _join_script_ranks
from lightning.fabric.utilities.xla.backend import _next_backend
from lightning.pytorch.strategies.launchers import xla as upstream
from lightning.pytorch.strategies.launchers.supervised.launcher import _launch_stage, _supervised_gatherer
from lightning.pytorch.strategies.launchers.supervised.stopping import _trainer_stops_here
from lightning_tpu.graft import Amend, original, removed


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    """
    Note:
        - The workers are forked, so only what is sent back needs to be picklable.
        - The Trainer, its module, callbacks and loggers end up as rank 0 has left them.
        - An error on any rank ends all workers, and is raised in the main process.

    """

    def __init__(self, strategy: "pl.strategies.XLAStrategy") -> None:
        original(_XLALauncher.__init__)(self, strategy)
        _join_script_ranks(strategy)

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        return _launch_stage(self, _next_backend(self._strategy.num_processes), trainer, function, args, kwargs)

    def _ranks_stop_here(self, trainer: "pl.Trainer") -> Optional[bool]:
        return _trainer_stops_here(trainer)

    def _stop_signal(self) -> int:
        return _requested_signal()

    def _gatherer_class(self) -> Optional[type]:
        return _supervised_gatherer()

    _wrapping_function = removed
    _collect_rank_zero_results = removed
