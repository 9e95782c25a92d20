"""Runs a stage of a Trainer under the supervisor, whatever the backend."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.backend import _Backend
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.launcher import _SupervisedLauncher as _FabricSupervisedLauncher
from lightning.fabric.strategies.launchers.supervised.stopping import _requested_signal
from lightning.fabric.strategies.launchers.supervised.supervisor import _Supervisor
from lightning.fabric.utilities.pending_writes import _finishing_writes
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning.pytorch.strategies.launchers.supervised.stopping import _trainer_stops_here
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


class _SupervisedLauncher(_FabricSupervisedLauncher, _Launcher):
    """A launcher that needs only a backend."""

    procs: Sequence[Any] = ()

    @override
    def launch(self, function: Callable, *args: Any, trainer: Optional["pl.Trainer"] = None, **kwargs: Any) -> Any:
        return _launch_stage(self, self._backend(), trainer, function, args, kwargs)

    @override
    def kill(self, signum: int) -> None:
        for process in self.procs:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signum)

    def _ranks_stop_here(self, trainer: "pl.Trainer") -> Optional[bool]:
        return _trainer_stops_here(trainer)

    def _stop_signal(self) -> int:
        return _requested_signal()

    def _gatherer_class(self) -> Optional[type]:
        return _supervised_gatherer()


def _launch_stage(
    launcher: Any,
    backend: Optional[_Backend],
    trainer: Optional["pl.Trainer"],
    function: Callable,
    args: tuple,
    kwargs: dict,
) -> Any:
    """Without a backend, this process is a rank already. Notes on ``launcher`` how the stage has ended."""
    from lightning.pytorch.strategies.launchers.supervised.job import _TrainerJob  # the loops import the strategies

    launcher._ran_exception_hooks = False
    function = _finishing_writes(function, launcher._strategy)
    if backend is None:
        result = function(*args, **kwargs)
        launcher._strategy.barrier("end of the stage")  # after which every rank finds rank 0's files
        return result
    if trainer is None:
        return _Supervisor(_Job(function, args, kwargs, [], [launcher._strategy], []), backend).run()
    job = _TrainerJob(trainer, function, args, kwargs)
    supervisor = _Supervisor(job, backend)
    launcher.procs = [supervisor.spawner]
    is_fitting = trainer.state.fn == TrainerFn.FITTING
    try:
        return supervisor.run()
    finally:
        launcher.procs = []
        launcher._ran_exception_hooks = job.ran_exception_hooks
        if is_fitting:  # a failure at step 0 may have come before the checkpoint to resume from was loaded
            launcher._lost_state = not job.restored or not (trainer.global_step or trainer.state.finished)


def _supervised_gatherer() -> Optional[type]:
    from lightning.pytorch.strategies.launchers.supervised.gatherer import (
        _HostGatherer,  # the loops import the strategies
    )

    return None if _current.launch is None else _HostGatherer  # the ranks of `torchrun` have no launch


def _has_state_to_save(launcher: Any, backend_name: str, filepath: _PATH) -> bool:
    """For the main process. Warns if the last ``fit`` has sent back no state that is worth saving."""
    if is_lost := getattr(launcher, "_lost_state", False):
        rank_zero_warn(
            f"No checkpoint was saved to {str(filepath)!r}: the {backend_name} workers failed, and sent back no trained"
            " state. Resume from the last checkpoint that they saved."
        )
    return not is_lost
