"""Makes what a dataset draws at random differ from rank to rank, and a number drawn for a whole batch agree."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Optional

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate, default_convert, get_worker_info

from lightning.fabric.utilities.random_streams import _drawing_from, _seed_from, _Streams


@dataclass
class _Draws:
    """Each batch of a pass draws from generators of its own, so it doesn't matter whether earlier ones were loaded."""

    rank: int
    first_step: int
    key: tuple = ()

    def for_each_batch(self, *name: Any) -> Iterator[_Streams]:
        return map(functools.partial(self._streams, name), itertools.count(self.first_step))

    def _streams(self, name: tuple, step: int) -> _Streams:
        return _Streams(*self.key, *name, step)


class _Rows:
    """Stands in for a dataset that is read in the rank's own process."""

    def __init__(self, dataset: Any, draws: _Draws) -> None:
        self._dataset, self._streams = dataset, draws.for_each_batch("rows", draws.rank)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        with _drawing_from(next(self._streams)):
            return self._dataset[index]

    def __getitems__(self, indices: Any) -> Any:
        with _drawing_from(next(self._streams)):
            if fetch := getattr(self._dataset, "__getitems__", None):
                return fetch(indices)
            return [self._dataset[index] for index in indices]


class _StartWorker:
    """All ranks' loaders give their workers the same seeds."""

    def __init__(self, start: Optional[Callable[[int], None]], rank: int) -> None:
        self._start, self._rank = start, rank

    def __call__(self, worker_id: int) -> None:
        if self._rank:
            seed = _seed_from(torch.initial_seed(), self._rank)
            for set_seed in (torch.manual_seed, np.random.seed, random.seed):
                set_seed(seed)
        if self._start is not None:
            self._start(worker_id)


class _Collate:
    """Draws as a step does."""

    def __init__(self, collate: Callable, rank: int, streams: Optional[Iterator[_Streams]]) -> None:
        self._collate, self._rank, self._streams = collate, rank, streams
        self._in_worker: Optional[_Streams] = None

    def __call__(self, rows: Any) -> Any:
        if self._in_worker is None and (worker := get_worker_info()) is not None:
            self._in_worker = _Streams(worker.seed)
        with _drawing_from(self._in_worker if self._streams is None else next(self._streams), self._rank):
            return self._collate(rows)


def _parts_for_rank(loader: DataLoader, draws: _Draws) -> dict[str, Any]:
    """The attributes with which a loader of a map-style dataset starts a pass."""
    parts: dict[str, Any] = {"dataset": _Rows(loader.dataset, draws)}
    if loader.num_workers:
        parts = {"worker_init_fn": _StartWorker(loader.worker_init_fn, draws.rank)}
    if loader.collate_fn not in (default_collate, default_convert):
        streams = None if loader.num_workers else draws.for_each_batch("collate")
        parts["collate_fn"] = _Collate(loader.collate_fn, draws.rank, streams)
    return parts
