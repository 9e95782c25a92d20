"""Brings the predictions of all ranks together, and shows them to the writers on rank 0."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Optional

from typing_extensions import Self

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.rank_zero import rank_zero_info

_COLLECTIVE = "gather of predictions"
_BATCH_HOOKS = ("on_predict_batch_start", "on_predict_batch_end")
_RUN_HOOKS = ("on_predict_start", "on_predict_epoch_start", "on_predict_epoch_end", "on_predict_end", "teardown")


class _PredictionGatherer:
    """Serves one prediction run. No rank is left waiting, however many batches each has."""

    def __init__(self, loop: "pl.loops._PredictionLoop", writers: list[BasePredictionWriter]) -> None:
        self._loop, self._trainer, self._writers = loop, loop.trainer, writers
        self.is_active = loop.return_predictions or bool(writers)
        self._gathered: dict[str, Any] = {}
        self.hooks = ExitStack()  # closing it gives the writers their own back

    @classmethod
    def create(cls, loop: "pl.loops._PredictionLoop") -> Optional[Self]:
        strategy = loop.trainer.strategy
        writers = [callback for callback in loop.trainer.callbacks if isinstance(callback, BasePredictionWriter)]
        writers = [writer for writer in writers if cls._serves(writer, strategy._gathers_predictions)]
        if strategy.world_size == 1 or not (writers or strategy._gathers_predictions):
            return None
        if not isinstance(strategy, DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
            raise MisconfigurationException(
                f"`{type(writers[0]).__name__}(gather=True)` needs a strategy such as DDP, where a rank can predict"
                f" without the others. Found `{type(strategy).__name__}`. Pass `gather=False` for a call per rank."
            )
        if writers:
            rank_zero_info(
                f"`{type(writers[0]).__name__}` is gathered: it runs on global rank 0 with the predictions of all"
                f" {strategy.world_size} ranks. Pass `gather=False` to `BasePredictionWriter` for one call per rank."
            )
        return cls(loop, writers)

    @staticmethod
    def _serves(writer: BasePredictionWriter, default: bool) -> bool:
        return default if writer._gathers_predictions is None else writer._gathers_predictions

    def start(self) -> None:
        for writer in self._writers:
            hooks: dict[str, Callable] = dict.fromkeys((*_RUN_HOOKS, *_BATCH_HOOKS), lambda *_, **__: None)
            if self._trainer.is_global_zero:
                hooks.update({name: self._as_one_device()(getattr(writer, name)) for name in _RUN_HOOKS})
            self.hooks.enter_context(_overriding(writer, **hooks))

    def finish(self) -> Optional[list[Any]]:
        """Returns all predictions, on the ranks that return them."""
        loop = self._loop
        if not loop.return_predictions and not any(writer.interval.on_epoch for writer in self._writers):
            return None
        shares = [self._gather_loader(index) for index in range(loop.num_dataloaders)]
        predictions = [_interleave([share[0] for share in ranks]) for ranks in shares]
        indices = [_interleave([share[1] for share in ranks]) for ranks in shares]
        self._gathered = {"_predictions": predictions, "epoch_batch_indices": indices}
        return (predictions[0] if len(predictions) == 1 else predictions) if loop.return_predictions else None

    def _gather_loader(self, index: int) -> list[Any]:
        return self._gather((self._loop._predictions[index], self._loop.epoch_batch_indices[index]))

    def _gather(self, share: Any) -> list[Any]:
        """Every rank's share, on the ranks that write or return them."""
        return self._trainer.strategy._gather_objects(share, _COLLECTIVE, self._loop.return_predictions) or []

    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        with self._trainer.strategy._as_one_device(), _overriding(self._loop, **self._gathered):
            yield


def _closes_gatherer(predict: Callable) -> Callable:
    """The writers get their hooks back after the last one, ``teardown``, or after an error."""

    @functools.wraps(predict)
    def wrapper(trainer: "pl.Trainer", *args: Any, **kwargs: Any) -> Any:
        try:
            return predict(trainer, *args, **kwargs)
        finally:
            if gatherer := vars(trainer.predict_loop).pop("_gatherer", None):
                gatherer.hooks.close()

    return wrapper


def _wants_batches(writer: BasePredictionWriter) -> bool:
    overridden = (getattr(type(writer), name) is not getattr(BasePredictionWriter, name) for name in _BATCH_HOOKS)
    return writer.interval.on_batch or any(overridden)


def _interleave(shares: list[list[Any]]) -> list[Any]:
    missing = object()
    steps = itertools.zip_longest(*shares, fillvalue=missing)
    return [item for step in steps for item in step if item is not missing]
