"""Tells cheaply whether an object that may be large is the same in another process."""

import functools
import inspect
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

_DEPTH = 7
_ITEMS = 32  # read from the start of each container
_PARTS = 20_000  # read in all


def _checksum_of(obj: Any, reads_device: bool = False) -> int:
    """Of a sample of its data."""
    return zlib.crc32(ascii([part for part in _sample_of(obj, reads_device) if not inspect.isgenerator(part)]).encode())


def _generators_in(obj: Any) -> list[Any]:
    return list(filter(inspect.isgenerator, _sample_of(obj)))


def _sample_of(obj: Any, reads_device: bool = False) -> list[Any]:
    parts: list[Any] = []
    with suppress(Exception):
        parts.extend(islice(_describe(obj, _DEPTH, reads_device), _PARTS))
    return parts


def _describe(obj: Any, depth: int, reads_device: bool) -> Iterator[Any]:
    cls, parts = type(obj), ()  # type: tuple[type, Any]
    if issubclass(cls, (str, bytes)):
        yield obj[-200:]
    elif issubclass(cls, (int, float, range, slice, np.generic)) or hasattr(cls, "__fspath__"):
        yield obj
    elif issubclass(cls, np.ndarray):
        yield obj.shape
        parts = obj.flat[:_ITEMS].tolist()
    elif issubclass(cls, Tensor):
        yield obj.shape
        if (obj.is_cpu or reads_device) and obj.numel():  # some elements of each of its first rows
            rows = torch.atleast_1d(obj.detach().cpu())[:_ITEMS]
            yield [row.reshape(-1)[:: max(1, row.numel() // _ITEMS)].tolist() for row in rows]
    elif hasattr(cls, "iloc"):  # a table of pandas
        yield obj.shape, obj.iloc[:_ITEMS].to_csv()
    elif issubclass(cls, (list, tuple, dict, deque)):
        yield len(obj)
        parts = dict.items(obj) if issubclass(cls, dict) else obj
    elif issubclass(cls, (set, frozenset)):
        yield len(obj), sorted(repr(item) for item in islice(obj, _PARTS) if isinstance(item, (int, str)))[:_ITEMS]
    elif issubclass(cls, DataLoader):
        parts = (obj.sampler, obj.batch_sampler, obj.dataset)
    elif cls is functools.partial:
        parts = (obj.args, obj.keywords)
    elif inspect.isgenerator(obj):
        yield obj
        parts = inspect.getgeneratorlocals(obj).values()
    elif not callable(obj) and not hasattr(cls, "global_rank"):  # what holds a Trainer or Fabric may never ask it
        parts = getattr(obj, "__dict__", {}).values()
    for part in list(islice(parts, _ITEMS)) if depth else ():
        yield from _describe(part, depth - 1, reads_device)
