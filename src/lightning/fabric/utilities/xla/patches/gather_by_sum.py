"""Gives ``xm.all_gather`` one graph for all ranks. Like torch_xla's, it sums tensors that have one part filled each."""

from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.xla.rank_as_data import _as_data


def _place_by_data() -> None:
    import torch_xla.core.xla_model as xm

    xm._all_gather_using_all_reduce = _gather_by_sum


def _gather_by_sum(value: Tensor, dim: int = 0, groups: Optional[list[list[int]]] = None, **_: Any) -> Tensor:
    import torch_xla.core.xla_model as xm

    dim = range(value.ndim)[dim]
    is_own = _as_data(_own_parts(groups), value.device).view(-1, *[1] * (value.ndim - dim))
    parts = torch.where(is_own, value.unsqueeze(dim), value.new_zeros(()))
    return xm.all_reduce("sum", parts.flatten(dim, dim + 1), groups=groups)


def _own_parts(groups: Optional[list[list[int]]]) -> list[bool]:
    import torch_xla.runtime as xr

    rank = xr.global_ordinal()
    members = next(group for group in groups or [list(range(xr.world_size()))] if rank in group)
    return [member == rank for member in members]
