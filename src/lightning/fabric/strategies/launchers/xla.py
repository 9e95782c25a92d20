from typing import Any, Callable

from typing_extensions import override

from lightning.fabric.strategies.launchers import xla as upstream
from lightning.fabric.strategies.launchers.supervised.fabric_job import _fabric_job
from lightning.fabric.strategies.launchers.supervised.supervisor import _Supervisor
from lightning.fabric.utilities.xla.backend import _XLABackend
from lightning_tpu.graft import Amend


class _XLALauncher(upstream._XLALauncher, metaclass=Amend):
    """
    Note:
        - The workers are forked, so only what is sent back needs to be picklable.
        - Modules and optimizers among the arguments, callbacks and loggers end up as rank 0 has left them.
        - An error on any rank ends all workers, and is raised in the main process.
    """

    @override
    def launch(self, function: Callable, *args: Any, **kwargs: Any) -> Any:
        from lightning.fabric.strategies import XLAFSDPStrategy

        if self._strategy.num_processes == 1:
            return function(*args, **kwargs)

        is_sharded = isinstance(self._strategy, XLAFSDPStrategy)
        job = _fabric_job(function, args, kwargs, self._strategy, is_sharded)
        return _Supervisor(job, _XLABackend(self._strategy.num_processes)).run()
