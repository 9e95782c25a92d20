"""What the Trainer's launchers do to run a stage under the supervisor, whatever their backend."""

from collections.abc import Callable
from typing import Any, Optional

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.backend import _Backend
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.supervisor import _Supervisor
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


def _supervise(
    launcher: Any, backend: _Backend, trainer: Optional["pl.Trainer"], function: Callable, args: tuple, kwargs: dict
) -> Any:
    """Notes on ``launcher`` how the stage has ended."""
    from lightning.pytorch.strategies.launchers.supervised.job import _TrainerJob  # the loops import the strategies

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


def _supervised_gatherer() -> type:
    from lightning.pytorch.strategies.launchers.supervised.gatherer import _HostGatherer
    from lightning.pytorch.strategies.launchers.supervised.streams import _ReadingGatherer

    return _ReadingGatherer if _context.launch is None else _HostGatherer  # the ranks of `torchrun` have no launch


def _has_state_to_save(launcher: Any, backend_name: str, filepath: _PATH) -> bool:
    """For the main process. Warns if it has none."""
    if is_lost := getattr(launcher, "_lost_state", False):
        rank_zero_warn(
            f"No checkpoint was saved to {str(filepath)!r}: the {backend_name} workers failed, and sent back no trained"
            " state. Resume from the last checkpoint that they saved."
        )
    return not is_lost
