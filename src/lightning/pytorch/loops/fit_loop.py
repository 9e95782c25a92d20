from contextlib import nullcontext
from typing import Any, Optional

from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops import fit_loop as upstream
from lightning.pytorch.loops.resuming.bookmarks import _Bookmarks
from lightning.pytorch.loops.resuming.checkpoints import _saved_state
from lightning.pytorch.loops.resuming.fitting import _recorded
from lightning.pytorch.loops.resuming.own_state import _random_states
from lightning.pytorch.loops.tallies import _warn_of_tallies
from lightning_tpu.graft import Amend, original


class _FitLoop(upstream._FitLoop, metaclass=Amend):
    _has_compared_tallies = False
    # While it runs on a TPU: its `_Record`, its `_Bookmarks`, and a `_Resumption` until the first batch
    _record: Any = None
    _bookmarks: Any = None
    _resumption: Any = None
    # What the checkpoint that has been loaded holds for resuming exactly
    _saved_state: Optional[dict[str, Any]] = None
    # What checkpoints hold for that, once the run has ended or is about to
    _final_state: Optional[dict[str, Any]] = None
    # The step of the last checkpoint that holds it
    _saved_at: Optional[int] = None
    # Whether the interrupted run had something left to do, even if it had reached its limits
    _must_run = False
    _random_states_before_data: Any = None
    _random_states_at_loading: Any = None

    run = _recorded(upstream._FitLoop.run)

    @property
    def done(self) -> bool:
        if self._must_run:
            return False

        return original(_FitLoop.done.fget)(self)

    def setup_data(self) -> None:
        if self.trainer.strategy._resumes_exactly:
            self._random_states_before_data = _random_states()
        original(_FitLoop.setup_data)(self)

    def _load_combined_loader_states(self) -> None:
        if self.trainer.strategy._resumes_exactly:
            saved = self._saved_state or _saved_state(self.trainer._checkpoint_connector._loaded_checkpoint)
            self._bookmarks = _Bookmarks(self, is_closed=saved is not None or self._resumption is not None)
            self._combined_loader._bookmarks = self._bookmarks  # type: ignore[union-attr]
            self._random_states_at_loading = self._random_states_before_data
        original(_FitLoop._load_combined_loader_states)(self)

    def on_run_start(self) -> None:
        original(_FitLoop.on_run_start)(self)
        if self._record is not None:
            self._record.validation_loaders()
        if self._resumption is not None:
            self._resumption.enter()
            if not self._resumption.is_within_epoch:
                self._resumption, self._must_run = None, False

    def on_advance_start(self) -> None:
        with nullcontext() if self._record is None else self._record.starting_epoch():
            original(_FitLoop.on_advance_start)(self)

    def on_advance_end(self) -> None:
        with nullcontext() if self._record is None else self._record.ending_epoch():
            self.trainer.strategy._compare_replicas()
            if (ranks := _ranks_of(self.trainer.strategy)) is not None and not self._has_compared_tallies:
                self._has_compared_tallies = True
                _warn_of_tallies(self.trainer, ranks)
            original(_FitLoop.on_advance_end)(self)

    def teardown(self) -> None:
        original(_FitLoop.teardown)(self)
        if self._bookmarks is not None:
            self._bookmarks._combined._bookmarks = None
            self._bookmarks = None
