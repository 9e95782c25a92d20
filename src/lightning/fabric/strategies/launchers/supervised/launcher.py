"""Runs a function that Fabric launches under the supervisor, whatever the backend."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Optional

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies.launchers.launcher import _Launcher
from lightning.fabric.strategies.launchers.supervised.backend import _Backend
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.supervisor import _Supervisor
from lightning.fabric.strategies.strategy import _Sharded
from lightning.fabric.utilities.pending_writes import _finishing_writes


class _SupervisedLauncher(_Launcher):
    """A launcher that needs only a backend."""

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    @property
    @override
    def is_interactive_compatible(self) -> bool:
        return True

    @override
    def launch(self, function: Callable, *args: Any, **kwargs: Any) -> Any:
        return _launch_function(self._strategy, self._backend(), function, args, kwargs)

    @abstractmethod
    def _backend(self) -> Optional[_Backend]:
        """That of the next launch, or ``None`` if this process is a rank already."""


def _launch_function(strategy: Any, backend: Optional[_Backend], function: Callable, args: tuple, kwargs: dict) -> Any:
    """Modules and optimizers among the arguments come back, unless a rank holds only a shard of them."""
    from lightning.fabric import Fabric

    caller = getattr(getattr(function, "func", None), "__self__", None)
    function = _finishing_writes(function, strategy)
    if backend is None:
        return function(*args, **kwargs)
    fabrics = [caller] if isinstance(caller, Fabric) else []
    stateful = [callback for fabric in fabrics for callback in fabric._callbacks]
    if not isinstance(strategy, _Sharded):
        stateful += [argument for argument in (*args, *kwargs.values()) if isinstance(argument, (Module, Optimizer))]
    loggers = [logger for fabric in fabrics for logger in fabric.loggers]
    return _Supervisor(_Job(function, args, kwargs, stateful, [strategy, *fabrics], loggers), backend).run()
