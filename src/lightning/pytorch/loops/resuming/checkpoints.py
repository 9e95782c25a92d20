"""The entry that a checkpoint gets for resuming exactly. Stock Lightning ignores it."""

from typing import Any, Optional

import lightning.pytorch as pl
from lightning.pytorch.loops.resuming.experiments import _experiment_of, _label
from lightning.pytorch.loops.resuming.places import _Place

_KEY = "exact_resume"
_VERSION = 1


def _is_recorded(loop: "pl.loops._FitLoop") -> bool:
    """Not while Lightning's own way of restarting leaves the counters unsettled."""
    return loop._record is not None and not loop.epoch_loop.is_resuming


def _has_used_its_time(trainer: "pl.Trainer") -> bool:
    left = (each.time_remaining() for each in trainer.callbacks if isinstance(each, pl.callbacks.Timer))
    return any(seconds is not None and seconds <= 0 for seconds in left)


def _is_at_limit(trainer: "pl.Trainer") -> bool:
    return trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step


def _counters_of(loop_state: dict[str, Any]) -> list[Any]:
    return [loop_state.get(name) for name in ("epoch_progress", "epoch_loop.batch_progress")]


def _state_for_checkpoint(trainer: "pl.Trainer") -> Optional[dict[str, Any]]:
    """A collective, while the fit loop runs."""
    loop = trainer.fit_loop
    if (state := loop._final_state) is None and not _is_recorded(loop):
        return None
    state = state or loop._record.state()
    loop._saved_at = trainer.global_step
    place, epochs = _Place(state["place"]), state["progress"]["epoch"]["current"]["processed"]
    ends_epoch = place is _Place.VALIDATED and state["progress"]["batch"]["is_last_batch"]
    is_finished = _is_at_limit(trainer) or 0 <= (trainer.max_epochs or 0) <= epochs + ends_epoch
    is_finished = is_finished and not state.get("was_stopped") and not _has_used_its_time(trainer)
    return {
        **state,
        "version": _VERSION,
        "label": _label(trainer._checkpoint_connector._experiment or _experiment_of(trainer), is_finished),
        "is_over": is_finished and (ends_epoch or place in (_Place.EPOCH_ENDING, _Place.BETWEEN_EPOCHS)),
        "counters": [loop.epoch_progress.state_dict(), loop.epoch_loop.batch_progress.state_dict()],
    }


def _saved_state(checkpoint: dict[str, Any]) -> Optional[dict[str, Any]]:
    """``None`` also where a script has changed or removed the loops' state, and so wants Lightning to go by that."""
    saved, loops = checkpoint.get(_KEY), (checkpoint.get("loops") or {}).get("fit_loop", {})
    if not isinstance(saved, dict) or saved.get("version") != _VERSION or not saved["ranks"]:
        return None
    return saved if saved["counters"] == _counters_of(loops) else None


def _undo_early_end(checkpoint: dict[str, Any]) -> None:
    """Gives schedulers and monitors the state from before the end of an epoch that was cut short."""
    if (saved := _saved_state(checkpoint)) is None or not saved.get("is_cut"):
        return
    for optimizer, groups in zip(checkpoint.get("optimizer_states", ()), saved["param_groups"]):
        for group, earlier in zip(optimizer["param_groups"], groups):
            group.update(earlier, params=group["params"])
    if len(checkpoint.get("lr_schedulers", ())) == len(saved["lr_schedulers"]):
        checkpoint["lr_schedulers"] = saved["lr_schedulers"]
    checkpoint.get("callbacks", {}).update(saved["callbacks"])
