"""Deals out batches in rounds, one to each rank, and evens out the last round."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection

_Row = tuple[int, int]  # a batch of a round, and a row of that batch


class _Part(NamedTuple):
    """One rank's rows of the last round. Those after the first ``own`` are repeated."""

    rows: list[_Row]
    own: int


def _rounds(batches: Iterator, size: int) -> Iterator[list]:
    while current := list(itertools.islice(batches, size)):
        yield current


def _even_out(lengths: Sequence[int], size: int, may_mix: bool) -> list[_Part]:
    """Splits the rows of at most ``size`` batches into that many parts, and repeats fewer than ``size`` rows.

    The parts have one length, unless that would take more repeats or mix batches that may not be mixed.

    """
    groups = [[(batch, row) for row in range(length)] for batch, length in enumerate(lengths) if length]
    if may_mix:
        groups = [list(itertools.chain(*groups))]
    shares = [1] * len(groups)
    for _ in range(size - len(groups)):
        shares[max(range(len(groups)), key=lambda index: len(groups[index]) / shares[index])] += 1
    longest = max(math.ceil(len(group) / share) for group, share in zip(groups, shares))
    length = longest if longest * size - sum(lengths) < size else 1

    parts = []
    for group, share in zip(groups, shares):
        rows, spare = iter(group), itertools.cycle(group)
        for index in range(share):
            own = list(itertools.islice(rows, len(range(index, len(group), share))))
            parts.append(_Part([*own, *itertools.islice(spare, max(0, length - len(own)))], len(own)))
    return parts


class _IsColumn(type):
    def __instancecheck__(cls, obj: Any) -> bool:
        if isinstance(obj, (list, tuple)):
            return bool(obj) and all(isinstance(item, (str, bytes, int, np.integer)) for item in obj)
        return isinstance(obj, (torch.Tensor, np.ndarray))


class _Column(metaclass=_IsColumn):
    """A part of a batch that has an entry for each row. A sampler's list of indices is one too."""


def _columns(batch: Any) -> list[Any]:
    found: list[Any] = []
    apply_to_collection(batch, _Column, lambda column: found.append(column) or column, allow_frozen=True)  # type: ignore[func-returns-value]
    return found


def _count_rows(batch: Any) -> Optional[int]:
    """``None`` if the batch doesn't show what its rows are."""
    lengths = {len(column) if getattr(column, "ndim", 1) else 0 for column in _columns(batch)}
    return (lengths.pop() or None) if len(lengths) == 1 else None


def _have_one_layout(batches: Sequence[Any]) -> bool:
    return len({tuple(getattr(column, "shape", ())[1:] for column in _columns(batch)) for batch in batches}) == 1


def _take_rows(batches: Sequence[Any], rows: Sequence[_Row]) -> Any:
    """A batch like the first that ``rows`` names."""
    columns = {index: _columns(batches[index]) for index, _ in rows}
    positions = itertools.count()

    def take(template: Any) -> Any:
        position = next(positions)
        entries = [columns[index][position][row] for index, row in rows]
        if isinstance(template, (list, tuple)):
            return type(template)(entries)
        return (np if isinstance(template, np.ndarray) else torch).stack(entries)

    return apply_to_collection(batches[rows[0][0]], _Column, take, allow_frozen=True)
