"""Tells whether the ranks hold the same datasets. If rank 0's share came back, a later stage would give it to all."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

_DATA = (Dataset, DataLoader, Sampler)
_DEPTH = 7
_ITEMS = 32  # read from the start of each container
_PARTS = 20_000  # read of each attribute


def _sample_data(roots: Sequence[Any]) -> dict[tuple[int, str], int]:
    """A checksum of a sample of each attribute that holds data, by its root's position and its name."""
    samples = {}
    for index, root in enumerate(roots):
        for name, value in list(getattr(root, "__dict__", {}).items()):
            items = dict.values(value) if type(value) is dict else value if type(value) in (list, tuple) else [value]
            if data := [item for item in islice(items, _ITEMS) if issubclass(type(item), _DATA)]:
                parts = []  # type: ignore[var-annotated]
                with suppress(Exception):
                    parts.extend(islice(_describe(data, _DEPTH), _PARTS))
                samples[index, name] = zlib.crc32(ascii(parts).encode())
    return samples


def _differing(samples: Sequence[dict[tuple[int, str], int]]) -> set[tuple[int, str]]:
    return {key for own in samples for key in own if any(other.get(key) != own[key] for other in samples)}


def _describe(obj: Any, depth: int) -> Iterator[Any]:
    cls, parts = type(obj), ()  # type: tuple[type, Any]
    if issubclass(cls, (str, bytes)):
        yield obj[-200:]
    elif issubclass(cls, (int, float, range, np.generic)) or hasattr(cls, "__fspath__"):
        yield obj
    elif issubclass(cls, np.ndarray):
        yield obj.shape
        parts = obj.flat[:_ITEMS].tolist()
    elif issubclass(cls, Tensor):
        yield obj.shape
        if obj.is_cpu and obj.numel():  # some elements of each of its first rows
            rows = obj.detach()[:_ITEMS] if obj.ndim else obj.detach()[None]
            yield [row.reshape(-1)[:: max(1, row.numel() // _ITEMS)].tolist() for row in rows]
    elif issubclass(cls, (list, tuple, dict)):
        yield len(obj)
        parts = dict.items(obj) if issubclass(cls, dict) else obj
    elif issubclass(cls, DataLoader):
        parts = (obj.sampler, obj.batch_sampler, obj.dataset)
    elif not callable(obj):
        parts = getattr(obj, "__dict__", {}).values()
    for part in list(islice(parts, _ITEMS)) if depth else ():
        yield from _describe(part, depth - 1)
