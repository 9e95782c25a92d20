"""Deals out the batches of an iterable that is the same on every rank, as each stage needs it."""

import sys
from collections.abc import Iterator
from typing import Any

import lightning.pytorch as pl
from lightning.fabric.utilities.streams import _DealtStream, _EqualShare
from lightning.pytorch.loops.exact_evaluation import _UnpaddedSampler
from lightning.pytorch.loops.prediction_sharding import _DealtBatches


class _UnpaddedShare(_EqualShare, _UnpaddedSampler):
    """Its rows are batches. How many all ranks have is known before any rank gets one more."""

    def __iter__(self) -> Iterator:
        self.fewest_rows = sys.maxsize
        return super().__iter__()

    def _last_round(self, last: list, first: list, full_rounds: int) -> list:
        self.fewest_rows = full_rounds
        return last


def _deal_stream(loader: Any, trainer: "pl.Trainer") -> _DealtStream:
    place = (trainer.global_rank, trainer.world_size)
    if trainer.predicting:
        limit = trainer._data_connector._prediction_limit(loader)
        return _DealtStream(loader, _DealtBatches(loader, *place, limit))
    if trainer.training:
        return _DealtStream(loader, _EqualShare(loader, *place))
    if trainer.strategy._pad_eval is False:
        return _DealtStream(loader, _UnpaddedShare(loader, *place))
    advice = "To count each once, pass `XLAStrategy(pad_eval=False)`."
    return _DealtStream(loader, _EqualShare(loader, *place, advice))
