from typing import Any, Callable

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies.launchers import xla as upstream
from lightning.fabric.strategies.launchers.supervised.job import _Job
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
        from lightning.fabric import Fabric
        from lightning.fabric.strategies import XLAFSDPStrategy

        if self._strategy.num_processes == 1:
            return function(*args, **kwargs)

        arguments = [*args, *kwargs.values()]
        caller = getattr(getattr(function, "func", None), "__self__", None)
        fabrics = [caller] if isinstance(caller, Fabric) else []
        stateful = [callback for fabric in fabrics for callback in fabric._callbacks]
        if not isinstance(self._strategy, XLAFSDPStrategy):  # where a rank holds only a shard
            stateful += [argument for argument in arguments if isinstance(argument, (Module, Optimizer))]
        loggers = [logger for fabric in fabrics for logger in fabric.loggers]
        job = _Job(function, args, kwargs, stateful, [self._strategy, *fabrics], loggers)
        return _Supervisor(job, _XLABackend(self._strategy.num_processes)).run()
