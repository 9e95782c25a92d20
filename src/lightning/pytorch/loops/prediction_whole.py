"""Prediction with a sharded model, whose every forward takes all ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Optional

from typing_extensions import Self, override

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loops.prediction_gatherer import _BATCH_HOOKS, _PredictionGatherer


class _WholeGatherer(_PredictionGatherer):
    """Every rank predicts every batch, so nothing is left to gather. Writers run on rank 0 alone."""

    @classmethod
    @override
    def create(cls, loop: "pl.loops._PredictionLoop") -> Optional[Self]:
        writers = [callback for callback in loop.trainer.callbacks if isinstance(callback, BasePredictionWriter)]
        wants_shares = any(writer._gathers_predictions is False for writer in writers)
        return None if wants_shares or loop.trainer.world_size == 1 else cls(loop, writers)

    @override
    def start(self) -> None:
        own = [{name: getattr(writer, name) for name in _BATCH_HOOKS} for writer in self._writers]
        super().start()
        for writer, hooks in zip(self._writers, own if self._trainer.is_global_zero else ()):
            self.hooks.enter_context(
                _overriding(writer, **{name: self._as_one_device()(hooks[name]) for name in hooks})
            )

    def start_batch(self, batch: Any, index: int) -> None:
        """No batch is compared."""

    @override
    def finish(self) -> Optional[list[Any]]:
        return self._loop.predictions if self._loop.return_predictions else None

    @contextmanager
    @override
    def _as_one_device(self) -> Iterator[None]:
        ranks: Any = self._trainer.strategy._ranks
        with ranks.holding_all():
            yield
