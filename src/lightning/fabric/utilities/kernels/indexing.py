"""Diagonals, strided writes and indexing."""

from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.kernels.call import _Call

_TRACE = 1e-30


def _on_last_dimensions(
    call: _Call, input: Tensor, dim1: int, dim2: int, src: Optional[Tensor] = None, **_: Any
) -> Tensor:
    """Reads a diagonal, or writes ``src`` to it."""
    result = call.proceed(input=input.movedim((dim1, dim2), (-2, -1)), dim1=-2, dim2=-1)
    return result if src is None else result.movedim((-2, -1), (dim1, dim2))


def _scatter_by_strides(
    call: _Call, input: Tensor, src: Tensor, size: list[int], stride: list[int], storage_offset: Optional[int]
) -> Tensor:
    places = torch.full((), storage_offset or 0, device=input.device)
    for count, step in zip(size, stride):
        places = places.unsqueeze(-1) + torch.arange(count, device=input.device) * step
    return input.flatten().index_copy(0, places.flatten(), src.flatten()).view(input.shape)


def _along_first_dimension(call: _Call, input: Tensor, dim: int, source: Tensor, **_: Any) -> Tensor:
    return call.proceed(input=input.movedim(dim, 0), dim=0, source=source.movedim(dim, 0)).movedim(0, dim)


def _skips_a_dimension(indices: list[Optional[Tensor]], **_: Any) -> bool:
    """As in ``x[:, i, :, j]``."""
    used = [axis for axis, index in enumerate(indices) if index is not None]
    return bool(used) and used[-1] - used[0] >= len(used)


def _put_with_indices_first(call: _Call, input: Tensor, indices: list[Optional[Tensor]], **_: Any) -> Tensor:
    """The values have the indices' dimensions first already."""
    positions: list[Optional[Tensor]] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        positions += index.nonzero(as_tuple=True) if is_mask else [index]  # type: ignore[union-attr]
    used = {axis: index for axis, index in enumerate(positions) if index is not None}
    call.proceed(input=input.movedim(list(used), list(range(len(used)))), indices=list(used.values()))
    return input


def _reduce_by_scatter(
    call: _Call, input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool, **_: Any
) -> Tensor:
    spread = index.view(-1, *[1] * (input.ndim - 1 - dim % input.ndim)).expand(source.shape)
    return call.deliver(input.scatter_reduce(dim, spread, source, reduce, include_self=include_self))


def _pack_with_sizes_on_host(call: _Call, input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """Packs the positions of the elements on the host, which knows the lengths."""
    positions = torch.arange(input.shape[0] * input.shape[1], device="cpu").view(input.shape[:2])
    packed, batch_sizes = call.operator(positions, lengths, batch_first)
    return input.flatten(0, 1).index_select(0, packed.to(input.device)), batch_sizes


def _dense_gradient(call: _Call, grad: Tensor, **_: Any) -> Tensor:
    """A trace too small to move a weight tells ``SparseAdam`` that a row was used, even if its gradient is 0."""
    return call.proceed(grad=grad + _TRACE, sparse=False)
