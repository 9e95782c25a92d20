"""Follows a ``fit``, so that any checkpoint can say where the run stands and what each rank holds there."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Optional

import torch

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.fabric.utilities.replicas import _checksums
from lightning.fabric.utilities.signal_polls import _Polls
from lightning.pytorch.loops.resuming import own_state
from lightning.pytorch.loops.resuming.bookmarks import _LoaderState
from lightning.pytorch.loops.resuming.log_files import _log_lengths
from lightning.pytorch.loops.resuming.logged_values import _logged_values
from lightning.pytorch.loops.resuming.places import _Place, _place_within_epoch, _progress
from lightning.pytorch.loops.resuming.plain import _to_plain
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.model_helpers import is_overridden

_VALIDATION_STARTS = ("on_validation_model_eval", "on_validation_start", "on_validation_epoch_start")


class _Record:
    """The fit loop has one while it runs on a TPU."""

    # `global_step` when the current batch began
    step_before = -1
    # `None` within an epoch
    _outer_place: Optional[_Place] = _Place.BETWEEN_EPOCHS
    # The counters to go back to, while an epoch's first hooks run
    _before_epoch: Optional[dict[str, Any]] = None

    def __init__(self, loop: "pl.loops._FitLoop") -> None:
        self._loop, self._trainer = loop, loop.trainer
        self.tallies, self.switches = own_state._Tallies(self._trainer), own_state._Switches(self._trainer)
        self._validation_loaders: tuple[Any, list[_LoaderState]] = (None, [])
        self._before_validation: Optional[dict[str, Any]] = None
        self.polls = _Polls()
        self._has_validated = False
        self._checksums: Any = None
        self._late_hooks: list[Callable[[], None]] = []
        module, callbacks = self._trainer.lightning_module, self._trainer.callbacks
        self._has_own_batch_end = is_overridden("on_train_batch_end", module, pl.LightningModule)
        stock = (pl.callbacks.ModelCheckpoint.on_train_batch_end, pl.callbacks.Timer.on_train_batch_end)
        self._waiting = [each for each in callbacks if getattr(each.on_train_batch_end, "__func__", None) in stock]
        owners = [each for each in callbacks if not isinstance(each, (pl.callbacks.ProgressBar, pl.callbacks.Timer))]
        self._may_swap_weights = any(
            is_overridden(hook, owner, pl.LightningModule if owner is module else pl.Callback)
            for owner in (module, *owners)
            for hook in _VALIDATION_STARTS
            if hasattr(owner, hook)
        )

    def __reduce__(self) -> tuple:
        return type(None), ()

    # An epoch

    @contextmanager
    def starting_epoch(self) -> Iterator[None]:
        self._before_epoch = _progress(self._loop)
        yield
        self._outer_place = self._before_epoch = None

    @contextmanager
    def ending_epoch(self) -> Iterator[None]:
        self.note_early_end()
        self._outer_place = _Place.EPOCH_ENDING
        try:
            yield
        except SIGTERMException:  # which is raised last
            self._outer_place = _Place.BETWEEN_EPOCHS
            raise
        self._outer_place = _Place.BETWEEN_EPOCHS

    # The end of a step

    def accumulates(self) -> bool:
        return self._trainer.lightning_module.automatic_optimization and self._loop._should_accumulate()

    def holding_back(self, args: tuple) -> ExitStack:
        """Around the callbacks' ``on_train_batch_end``.

        Checkpoints and time limits wait for the optimizer's step. Checkpoints also wait for the module's own hook,
        which may update a teacher or an average.

        """
        trainer, stack = self._trainer, ExitStack()
        held = self._waiting if self._waiting and self.accumulates() else []
        if not held and self._has_own_batch_end:
            held = trainer.checkpoint_callbacks
            module = trainer.lightning_module
            self._late_hooks = [functools.partial(each.on_train_batch_end, trainer, module, *args) for each in held]
        for callback in held:
            stack.enter_context(_overriding(callback, on_train_batch_end=lambda *_: None))
        return stack

    def end_step(self) -> None:
        while self._late_hooks:
            with _overriding(self._trainer.lightning_module, _current_fx_name="on_train_batch_end"):
                self._late_hooks.pop(0)()
        if self._trainer.should_stop:  # which is about to force a validation
            self.note_early_end(adds_validation=self._adds_validation())

    def _adds_validation(self) -> bool:
        """Whether only the stop makes one due. By an interval of time, the ranks could answer differently."""
        if getattr(self._trainer, "_val_check_time_interval", None) is not None:
            return False
        fetcher: Any = self._loop._data_fetcher
        is_due = functools.partial(self._loop.epoch_loop._should_check_val_fx, fetcher)
        with _overriding(self._trainer, should_stop=False):
            is_due_anyway = is_due()
        return is_due() and not is_due_anyway

    def note_early_end(self, adds_validation: bool = False) -> None:
        """Lightning ends an epoch that is cut short as if it were whole. A later run goes on from before that."""
        loop, trainer = self._loop, self._trainer
        is_stopping = (trainer.should_stop and loop._can_stop_early) or loop.epoch_loop._is_training_done
        is_whole = loop.epoch_loop._num_ready_batches_reached() and not adds_validation
        is_cut = is_stopping and self._outer_place is None and not is_whole
        if is_cut and loop._final_state is None and not loop.epoch_loop.is_resuming:
            groups = [[{**group, "params": None} for group in each.param_groups] for each in trainer.optimizers]
            self.freeze(
                is_cut=True,
                param_groups=copy.deepcopy(groups),
                lr_schedulers=[copy.deepcopy(config.scheduler.state_dict()) for config in trainer.lr_scheduler_configs],
                callbacks={each.state_key: each.state_dict() for each in trainer.early_stopping_callbacks},
            )

    def freeze(self, **more: Any) -> None:
        """All later checkpoints of this ``fit`` get the present state, also those that the main process saves."""
        self._loop._final_state = {**(self._loop._final_state or self.state()), **more}

    # Validation

    @contextmanager
    def validating(self) -> Iterator[None]:
        """One that is interrupted runs again from its start."""
        trainer = self._trainer
        self._before_validation = {**self._changed_by_validation(), "progress": _progress(self._loop)}
        self._has_validated = False
        if self._may_swap_weights and (weights := list(trainer.lightning_module.parameters())):
            self._checksums = _checksums(weights)
        yield
        self._before_validation = self._checksums = None

    def note_validated(self) -> None:
        self._has_validated = True

    def must_finish_validation(self) -> bool:
        """Whether a hook has put other weights in, such as averaged ones, which only the end hooks put back."""
        if isinstance(self._checksums, torch.Tensor):
            now = _checksums(self._trainer.lightning_module.parameters())
            self._checksums = not torch.equal(*self._trainer.strategy._graph_control.read([self._checksums, now]))
        return bool(self._checksums)

    def validation_loaders(self) -> list[_LoaderState]:
        if (combined := self._loop.epoch_loop.val_loop._combined_loader) is not self._validation_loaders[0]:
            self._validation_loaders = (combined, list(map(_LoaderState, getattr(combined, "flattened", ()))))
        return self._validation_loaders[1]

    def _changed_by_validation(self) -> dict[str, Any]:
        loop = self._loop.epoch_loop.val_loop
        return {
            "random": own_state._random_states(),
            "metrics": own_state._metric_states(self._trainer),
            "switches": self.switches.read(),
            "validation loaders": [each.read() for each in self.validation_loaders()],
            "validation": (dict(loop._seen_batches_per_dataloader), loop._last_val_dl_reload_epoch),
        }

    # The state

    def state(self) -> dict[str, Any]:
        """A collective. Only rank 0 gets the states of the ranks."""
        trainer, loop, before = self._trainer, self._loop, self._before_validation
        if loop._resumption is not None:  # the run has not moved yet
            return loop._resumption.saved
        place, progress = _place_within_epoch(loop)
        if self._outer_place is not None:
            place, progress = self._outer_place, self._before_epoch or _progress(loop)
        if before is not None:
            place = _Place.VALIDATED if self._has_validated else _Place.VALIDATING
            progress = progress if self._has_validated else before["progress"]
        own = self.own_state(place, progress)
        ranks = _ranks_of(trainer.strategy)
        return {
            "place": place.value,
            "progress": progress,
            "ranks": [own] if ranks is None else ranks.collect(own, "gather of the ranks' states"),
            "logs": _log_lengths(trainer) if trainer.is_global_zero else {},
        }

    def own_state(self, place: _Place, progress: dict[str, Any]) -> dict[str, Any]:
        trainer, loop, before = self._trainer, self._loop, self._before_validation
        trainer.strategy._graph_control.flush()
        own = dict(before if before is not None and place is _Place.VALIDATING else self._changed_by_validation())
        if before is not None and place is _Place.VALIDATED:
            # For its end hooks, validation gives each rank the metrics of all, and keeps the module in its own mode
            own["metrics"] = {path: state for path, state in before["metrics"].items() if path in own["metrics"]}
            own["switches"] = before["switches"]
        own.pop("progress", None)
        own["metrics"] = {path: _to_plain(state) for path, state in own["metrics"].items()}
        batches = loop.epoch_loop.batch_progress.current
        own.update(
            random_key=loop.epoch_loop._random_key,
            tallies=self.tallies.read(),
            logged=_logged_values(trainer),
            gradients=own_state._gradients(trainer.lightning_module) if self._holds_gradients(progress) else {},
            loaders=loop._bookmarks and loop._bookmarks.save(in_step=batches.ready > batches.processed),
            loaded=(loop._last_train_dl_reload_epoch, loop._random_states_at_loading),
        )
        return own

    def _holds_gradients(self, progress: dict[str, Any]) -> bool:
        batches = progress["batch"]
        if not self._trainer.lightning_module.automatic_optimization:
            return self._trainer.global_step == self.step_before
        waiting = batches["current"]["processed"] % self._trainer.accumulate_grad_batches
        return bool(waiting) and not batches["is_last_batch"]
