"""The places at which a signal can stop a Trainer."""

from typing import Optional

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.stopping import _ranks_stop_here
from lightning.fabric.utilities.sharing.loader import _Way


def _trainer_stops_here(trainer: "pl.Trainer") -> Optional[bool]:
    """The ranks learn of a signal at the same step, whenever it has reached each process. ``None`` outside them."""
    if _current.progress is None:
        return None
    batches = trainer.fit_loop.epoch_loop.batch_progress.total.completed
    if not trainer.evaluating and not trainer.sanity_checking:
        return _ranks_stop_here(trainer.global_step, position=(batches + 1 << 32) - 1, batches=batches)
    if (shared := trainer._evaluation_loop._shared) is not None and shared.way is _Way.EXACT:
        return False  # the ranks run different numbers of steps, and agree to stop after them
    position = (batches << 32) + trainer._evaluation_loop.batch_progress.current.completed
    return _ranks_stop_here(trainer.global_step, position, batches=None)
