"""Lets a graph act on the rank's number, and still be the same graph on every rank."""

from collections.abc import Sequence
from typing import Union

import torch
from torch import Tensor


def _as_data(values: list, device: torch.device) -> Tensor:
    """A plain number, or a tensor without dimensions, could become a constant of the graph."""
    return torch.tensor(values, device="cpu").to(device)


def _row(rows: Union[Tensor, Sequence[Tensor]], index: int) -> Tensor:
    """``rows[index]``, where the index differs between the ranks."""
    if not isinstance(rows, Tensor) or not rows.is_xla:
        return rows[index]
    return rows.index_select(0, _as_data([index], rows.device))[0]


def _either(condition: bool, first: Tensor, second: Tensor) -> Tensor:
    """``first if condition else second``, where the condition differs between the ranks."""
    if not first.is_xla:
        return first if condition else second
    return torch.where(_as_data([condition], first.device)[0], first, second)
