"""The places at which a ``fit`` can be taken up again, and its counters there."""

from enum import Enum
from typing import Any

import lightning.pytorch as pl


class _Place(Enum):
    """Each names what is left to do before the next batch."""

    BETWEEN_EPOCHS = "between epochs"
    BETWEEN_BATCHES = "between batches"
    STEPPED = "stepped"  # logging the step, a validation if one is due, and plateau schedulers
    VALIDATING = "validating"  # the whole validation, and plateau schedulers
    VALIDATED = "validated"  # plateau schedulers
    EPOCH_ENDING = "epoch ending"  # plateau schedulers, and logging the epoch


def _counters(loop: "pl.loops._FitLoop") -> dict[str, Any]:
    inner = loop.epoch_loop
    return {
        "epoch": loop.epoch_progress,
        "batch": inner.batch_progress,
        "scheduler": inner.scheduler_progress,
        "automatic": inner.automatic_optimization.optim_progress,
        "manual": inner.manual_optimization.optim_step_progress,
        "validation": inner.val_loop.batch_progress,
    }


def _progress(loop: "pl.loops._FitLoop") -> dict[str, Any]:
    counters = {name: counter.state_dict() for name, counter in _counters(loop).items()}
    return {**counters, "logged step": loop.epoch_loop._batches_that_stepped}


def _set_progress(loop: "pl.loops._FitLoop", progress: dict[str, Any]) -> None:
    for name, counter in _counters(loop).items():
        counter.load_state_dict(progress[name])
    loop.epoch_loop._batches_that_stepped = progress["logged step"]


def _place_within_epoch(loop: "pl.loops._FitLoop") -> tuple[_Place, dict[str, Any]]:
    """Outside validation, with the counters there. A batch that is under way counts as not begun."""
    progress, batches = _progress(loop), loop.epoch_loop.batch_progress.current
    if batches.ready == batches.processed:
        return _Place.STEPPED if batches.processed > batches.completed else _Place.BETWEEN_BATCHES, progress
    for tracker in (progress["batch"]["total"], progress["batch"]["current"]):
        tracker.update(dict.fromkeys(("ready", "started"), tracker["processed"]))
    progress["batch"]["is_last_batch"] = False
    return _Place.BETWEEN_BATCHES, progress
