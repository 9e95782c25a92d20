"""Takes a ``fit`` to the place that a checkpoint names.

Lightning would guess that place from its counters. Here its loops are told that they are not restarting, and what was
left to do there is run before the next batch.

"""

import functools
from contextlib import ExitStack
from typing import Any

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.pytorch.loops.resuming import own_state
from lightning.pytorch.loops.resuming.logged_values import _set_logged_values
from lightning.pytorch.loops.resuming.places import _Place, _progress, _set_progress
from lightning.pytorch.loops.resuming.plain import _from_plain
from lightning.pytorch.loops.resuming.record import _Record


def _nothing(*_: Any, **__: Any) -> None:
    pass


class _Resumption:
    """The loops call its three public methods in their order.

    Args:
        loop: The fit loop.
        record: Its record.
        saved: What :meth:`_Record.state` gave.
        logs_again: Whether the logs lack the row of the step or epoch in which the checkpoint was saved.

    """

    def __init__(self, loop: "pl.loops._FitLoop", record: _Record, saved: dict[str, Any], logs_again: bool) -> None:
        self._loop, self._trainer, self._record, self.saved = loop, loop.trainer, record, saved
        self._place, self._logs_again = _Place(saved["place"]), logs_again
        ranks, rank, size = saved["ranks"], self._trainer.global_rank, self._trainer.world_size
        self._is_same_size = len(ranks) == size
        self._own = dict(ranks[rank if self._is_same_size else 0])
        self._counted = ranks[rank::size]  # whose part of the epoch's metrics this rank carries on
        self._has_loaded_anew = False

    @property
    def is_within_epoch(self) -> bool:
        return self._place not in (_Place.BETWEEN_EPOCHS, _Place.EPOCH_ENDING)

    def prepare(self) -> None:
        """Before the loop runs."""
        loop = self._loop
        for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
            each.on_iteration_done()
        loop._combined_loader_states_to_load = []
        _set_progress(loop, self.saved["progress"])
        if self._place is _Place.EPOCH_ENDING:
            self._set_own_state()
            self._end_epoch()
            own = self._record.own_state(_Place.BETWEEN_EPOCHS, _progress(loop))
            self._own.update({name: own[name] for name in ("metrics", "logged")})
            self._counted, self._place = [self._own], _Place.BETWEEN_EPOCHS
        self._load_data()

    def _end_epoch(self) -> None:
        """The hooks have run."""
        trainer, loop = self._trainer, self._loop
        for tracker in (loop.epoch_progress.total, loop.epoch_progress.current):
            tracker.processed -= 1
        with ExitStack() as stack:
            for owner in (trainer.lightning_module, *trainer.callbacks):
                stack.enter_context(_overriding(owner, on_train_epoch_end=_nothing))
            stack.enter_context(_overriding(trainer, _loggers=trainer.loggers if self._logs_again else []))
            loop.on_advance_end()

    def _load_data(self) -> None:
        """``train_dataloader`` sees the epoch and the generators that it saw, or would have seen."""
        loop, (epoch, states) = self._loop, self._own["loaded"]
        was_loaded_for, loop._last_train_dl_reload_epoch = loop._last_train_dl_reload_epoch, epoch
        self._has_loaded_anew = bool(self._own["loaders"] and loop._should_reload_train_dl and not self.is_within_epoch)
        if self._has_loaded_anew:
            self._set_random_states()
            loop.setup_data()
            loop._bookmarks.resume_between_epochs(self._own["loaders"], 0, are_new=True)
            iter(loop._data_fetcher)  # type: ignore[arg-type]
            self._own["random"] = own_state._random_states()
        elif states is not None and (loop._combined_loader is None or was_loaded_for != epoch):
            own_state._set_random_states(states, of_device=False)
            loop._combined_loader = None
            with _overriding(loop.epoch_progress.current, processed=epoch, completed=epoch):
                loop.setup_data()

    def enter(self) -> None:
        """After ``on_train_start``."""
        trainer, loop, own = self._trainer, self._loop, self._own
        batches = loop.epoch_loop.batch_progress
        if self.is_within_epoch:
            loop._restart_stage = pl.loops.fit_loop.RestartStage.RESTARTED_MID_EPOCH  # so the epoch is not begun again
            if (bar := trainer.progress_bar_callback) is not None:
                bar.on_train_epoch_start(trainer, trainer.lightning_module)
        if own["loaders"] is None or self._has_loaded_anew:
            loop._bookmarks.is_closed = False
        elif (self.is_within_epoch and not batches.is_last_batch) or not trainer.current_epoch + self.is_within_epoch:
            self._resume_loaders()
        else:
            loop._bookmarks.resume_between_epochs(own["loaders"], batches.total.completed, are_new=False)
        self._resume_validation_loaders()
        self._set_own_state()

    def _resume_loaders(self) -> None:
        saved, batches = self._own["loaders"], self._loop.epoch_loop.batch_progress
        held = _from_plain(saved["held"], functools.partial(own_state._send, self._trainer)) or []
        if (done := self._loop._bookmarks.resume(saved, batches.total.completed, held)) is not None:
            shift = done - batches.current.ready
            vars(batches.current).update({name: count + shift for name, count in vars(batches.current).items()})

    def _resume_validation_loaders(self) -> None:
        trainer, loop = self._trainer, self._loop.epoch_loop.val_loop
        if self._own["validation loaders"] and loop._combined_loader is None:
            trainer.validating = True
            loop.setup_data()
            trainer.training = True
        for each, saved in zip(self._record.validation_loaders(), self._own["validation loaders"]):
            each.write(saved, trainer.global_step)
        seen, loop._last_val_dl_reload_epoch = self._own["validation"]
        loop._seen_batches_per_dataloader.update(seen)

    def _set_own_state(self) -> None:
        trainer, own, ranks = self._trainer, self._own, self.saved["ranks"]
        self._record.switches.write(own["switches"])
        self._record.tallies.write(ranks[trainer.global_rank % len(ranks)]["tallies"])
        own_state._set_metric_states(trainer, [its["metrics"] for its in self._counted])
        _set_logged_values(trainer, own["logged"], [its["logged"] for its in self._counted])
        own_state._set_gradients(trainer, [its["gradients"] for its in ([own] if self._is_same_size else ranks)])
        self._set_random_states()

    def _set_random_states(self) -> None:
        own_state._set_random_states(self._own["random"], of_device=self._is_same_size)

    def finish_step(self, data_fetcher: Any) -> None:
        """At the start of the epoch's loop."""
        loop, connector = self._loop.epoch_loop, self._trainer._logger_connector
        loop._random_key = self._own["random_key"] or loop.batch_progress.total.completed
        connector._first_loop_iter = False if loop.batch_progress.current.ready else None
        if self._place is _Place.STEPPED:
            connector.on_batch_end()
            loop.batch_progress.increment_completed()
            if self._logs_again:
                connector.update_train_step_metrics()
            loop.on_advance_end(data_fetcher)
        elif self._place is not _Place.BETWEEN_BATCHES:
            with _overriding(loop, _should_check_val_fx=lambda _: self._place is _Place.VALIDATING):
                loop.on_advance_end(data_fetcher)
