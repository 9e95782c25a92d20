"""Makes what a dataset draws at random differ from rank to rank, and a number drawn for a whole batch agree."""

import random
from collections.abc import Callable
from typing import Any, Optional

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate, default_convert, get_worker_info

from lightning.fabric.utilities.random_streams import _drawing_from, _own, _seed_from, _Streams


class _Rows:
    """Stands in for a dataset that is read in the rank's own process."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.streams = _Streams()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        with _drawing_from(self.streams):
            return self._dataset[index]

    def __getitems__(self, indices: Any) -> Any:
        with _drawing_from(self.streams):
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

    def __init__(self, collate: Callable, rank: int) -> None:
        self._collate, self._rank = collate, rank
        self._in_worker: Optional[_Streams] = None

    def __call__(self, rows: Any) -> Any:
        if self._in_worker is None and (worker := get_worker_info()) is not None:
            self._in_worker = _Streams(worker.seed)
        with _drawing_from(self._in_worker or _own.streams, self._rank):
            return self._collate(rows)


def _parts_for_rank(loader: DataLoader, rank: int) -> dict[str, Any]:
    """The attributes with which a loader of a map-style dataset starts a pass."""
    parts: dict[str, Any] = {"dataset": _Rows(loader.dataset)}
    if loader.num_workers:
        parts = {"worker_init_fn": _StartWorker(loader.worker_init_fn, rank)}
    if loader.collate_fn not in (default_collate, default_convert):
        parts["collate_fn"] = _Collate(loader.collate_fn, rank)
    return parts
