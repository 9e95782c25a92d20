"""Lets a graph act on the rank's number, and still be the same graph on every rank."""

import torch
from torch import Tensor


def _as_data(values: list, device: torch.device) -> Tensor:
    """A plain number, or a tensor without dimensions, could become a constant of the graph."""
    return torch.tensor(values, device="cpu").to(device)


def _row(tensor: Tensor, index: int) -> Tensor:
    """``tensor[index]``, where the index differs between the ranks."""
    if not tensor.is_xla:
        return tensor[index]
    return tensor.index_select(0, _as_data([index], tensor.device))[0]


def _zeros_unless(keeps: bool, tensor: Tensor) -> Tensor:
    """Multiplying by zero would not get rid of a NaN."""
    return tensor.masked_fill(_as_data([not keeps], tensor.device)[0], 0)
