"""Joins the record, the checkpoints and the resumption to a run of the fit loop."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import lightning.pytorch as pl
from lightning.fabric.utilities.data import _set_sampler_epoch
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops.resuming.checkpoints import _has_used_its_time, _is_at_limit, _is_recorded
from lightning.pytorch.loops.resuming.log_files import _delete_unrelated_rows, _earlier_attempts, _rewind_logs
from lightning.pytorch.loops.resuming.preemption import _OWN_NAME, _is_preempted, _save_to_resume, _saves_on_exception
from lightning.pytorch.loops.resuming.record import _Record
from lightning.pytorch.loops.resuming.resumption import _Resumption
from lightning.pytorch.utilities.exceptions import SIGTERMException


def _recorded(run: Callable) -> Callable:
    @functools.wraps(run)
    def wrapper(loop: "pl.loops._FitLoop") -> None:
        trainer = loop.trainer
        if not trainer.strategy._resumes_exactly:
            return run(loop)
        record, loop._final_state, loop._saved_at = _Record(loop), None, None
        with _overriding(loop, _record=record, _resumption=None, _must_run=False):
            try:
                _begin(loop, record)
                run(loop)
            except SIGTERMException:
                record.freeze(was_stopped=True, should_stop=trainer.should_stop and not _is_out_of_time(trainer))
                if _is_preempted(trainer) and not any(_saves_on_exception(it, trainer) for it in trainer.callbacks):
                    _save_to_resume(trainer)
                raise
            except BaseException:
                if _ranks_of(trainer.strategy) is None:  # other ranks would not join in
                    with suppress(Exception):
                        record.freeze()
                raise
            if loop._final_state is None and _is_recorded(loop):
                record.freeze()
            if trainer.should_stop and _is_out_of_time(trainer) and loop._saved_at != trainer.global_step:
                _save_to_resume(trainer)
        return None

    return wrapper


def _begin(loop: "pl.loops._FitLoop", record: _Record) -> None:
    trainer, saved = loop.trainer, vars(loop).pop("_saved_state", None)
    if trainer.is_global_zero:
        _delete_unrelated_rows(trainer, saved["logs"] if saved else {})
    if saved is not None and saved.get("is_cut") and not saved.get("was_stopped") and _is_at_limit(trainer):
        loop.setup_data()
        loop._final_state = saved  # nothing will run
    elif saved is not None:
        logs_again = trainer.is_global_zero and _continue_logs(trainer, saved)
        trainer.should_stop |= saved.get("should_stop", False)
        loop._resumption = _Resumption(loop, record, saved, logs_again)
        loop._resumption.prepare()
        loop._must_run = loop._resumption.is_within_epoch or saved.get("was_stopped", False)
    elif loop.restarting and (states := loop._combined_loader_states_to_load):
        # The loaders may have been opened already, and for the first epoch
        loop.setup_data()
        for loader in loop._combined_loader.flattened:  # type: ignore[union-attr]
            _set_sampler_epoch(loader, loop.epoch_progress.current.processed)
        loop._combined_loader._load_state_dicts(states)  # type: ignore[union-attr]
        loop._combined_loader_states_to_load = []
        iter(loop._data_fetcher)  # type: ignore[arg-type]
    elif loop._bookmarks is not None and loop._bookmarks.is_closed:  # the script has changed the loops' state
        loop._bookmarks.is_closed = False
        iter(loop._data_fetcher)  # type: ignore[arg-type]


def _continue_logs(trainer: "pl.Trainer", saved: dict[str, Any]) -> bool:
    name = os.path.basename(str(trainer.ckpt_path))
    is_latest = trainer._checkpoint_connector._took_last or name.startswith(("last", _OWN_NAME))
    earlier = _earlier_attempts(trainer, saved["label"]) if is_latest and not saved["is_over"] else {}
    return _rewind_logs(trainer, {**earlier, **saved["logs"]}, saved["is_over"], is_latest)


def _is_out_of_time(trainer: "pl.Trainer") -> bool:
    """A collective, since each rank has its own clock."""
    return trainer.strategy.broadcast(_has_used_its_time(trainer))
