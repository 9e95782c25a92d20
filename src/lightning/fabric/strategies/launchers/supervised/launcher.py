"""A launcher for Fabric that needs only a backend."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.strategies.launchers.launcher import _Launcher
from lightning.fabric.strategies.launchers.supervised.backend import _Backend
from lightning.fabric.strategies.launchers.supervised.fabric_job import _fabric_job
from lightning.fabric.strategies.launchers.supervised.supervisor import _Supervisor
from lightning.fabric.utilities.pending_writes import _finish_writes, _FinishingWrites


class _SupervisedLauncher(_Launcher):
    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    @property
    @override
    def is_interactive_compatible(self) -> bool:
        return True

    @override
    def launch(self, function: Callable, *args: Any, **kwargs: Any) -> Any:
        if (backend := self._backend()) is None:
            return function(*args, **kwargs)
        job = _fabric_job(self._finishing_writes(function), args, kwargs, self._strategy, is_sharded=False)
        return _Supervisor(job, backend).run()

    @abstractmethod
    def _backend(self) -> Optional[_Backend]:
        """That of the next launch, or ``None`` if this process is a rank already."""

    def _finishing_writes(self, function: Callable) -> Callable:
        _finish_writes(self._strategy._checkpoint_io)  # a fork would get the plugin without its thread
        return _FinishingWrites(function, self._strategy)
