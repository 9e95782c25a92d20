"""A launcher for the Trainer that needs only a backend."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.launcher import _SupervisedLauncher as _FabricSupervisedLauncher
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning.pytorch.strategies.launchers.supervised.launching import _supervise


class _SupervisedLauncher(_FabricSupervisedLauncher, _Launcher):
    procs: Sequence[Any] = ()

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        self._ran_exception_hooks = False
        if (backend := self._backend()) is None:
            result = function(*args, **kwargs)
            self._strategy.barrier("end of the stage")  # after which every rank finds rank 0's files
            return result
        return _supervise(self, backend, trainer, self._finishing_writes(function), args, kwargs)

    @override
    def kill(self, signum: int) -> None:
        for process in self.procs:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signum)
