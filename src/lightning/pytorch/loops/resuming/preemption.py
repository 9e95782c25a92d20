"""Where a ``fit`` stops for SIGTERM, and what it saves there."""

import functools
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.rank_zero import rank_zero_info

_OWN_NAME = "interrupted"


def _stops_here(trainer: "pl.Trainer", has_received: bool) -> bool:
    """The same on all ranks. ``has_received`` tells of this process."""
    launcher, record = trainer.strategy.launcher, trainer.fit_loop._record
    stops = launcher._ranks_stop_here(trainer) if isinstance(launcher, _Launcher) else None
    if record is None:
        return has_received if stops is None else stops
    if stops is None and (ranks := _ranks_of(trainer.strategy)) is not None:  # each runs the whole script
        batches = trainer.fit_loop.epoch_loop.batch_progress.total.completed
        gather = functools.partial(ranks.collect, to_all=True)
        stops = trainer.training and bool(record.polls.ask(batches, has_received, gather))
    if not (has_received if stops is None else stops):
        return False
    if trainer.validating:
        return not record.must_finish_validation()
    # Before the optimizer's step, the checkpoint would have to hold every rank's gradients
    return not (record.accumulates() and _is_preempted(trainer))


def _is_preempted(trainer: "pl.Trainer") -> bool:
    """Ctrl-C stops supervised ranks in the same way."""
    launcher = trainer.strategy.launcher
    return not isinstance(launcher, _Launcher) or launcher._stop_signal() != signal.SIGINT


@contextmanager
def _ending_like_a_signal() -> Iterator[None]:
    """Around a stage. Lightning would exit with 0 after SIGTERM, and ignore Ctrl-C for good after the first."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if isinstance(error, SIGTERMException) and error.code is None:
            error.code = 128 + signal.SIGTERM
        if handler is not None and signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)
        raise


def _saves_on_exception(callback: Any, trainer: "pl.Trainer") -> bool:
    if isinstance(callback, pl.callbacks.ModelCheckpoint):
        return callback._should_save_on_exception(trainer) and not callback.save_weights_only
    return isinstance(callback, pl.callbacks.OnExceptionCheckpoint)


def _save_to_resume(trainer: "pl.Trainer") -> None:
    """As ``last.ckpt`` where a callback keeps that file, and otherwise beside the first callback's files."""
    savers = [each for each in trainer.checkpoint_callbacks if isinstance(each, pl.callbacks.ModelCheckpoint)]
    if not savers or trainer.fast_dev_run:
        return
    keeper = next((each for each in savers if each.save_last and not each.save_weights_only), None)
    name = f"{_OWN_NAME}-{trainer._checkpoint_connector._experiment[:8]}{savers[0].FILE_EXTENSION}"
    path = os.path.join(str((keeper or savers[0]).dirpath), name)
    if keeper is None or keeper.save_last == "link":
        trainer.save_checkpoint(path, weights_only=False)
    if keeper is not None:
        with _overriding(keeper, _last_checkpoint_saved=path, _last_global_step_saved=0):
            keeper._save_last_checkpoint(trainer, {})
        path = keeper.last_model_path
    rank_zero_info(f"Saved step {trainer.global_step} to {path}. To go on from there, pass `ckpt_path='last'`.")
