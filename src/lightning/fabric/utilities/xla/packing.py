"""Reduces many small tensors in one collective, since each costs a round trip between the devices."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning.fabric.utilities.xla.collectives import _lazy_collectives, _start_collectives, _starting_unless_lazy

_SMALL = 2**16  # elements, above which a copy of the tensor costs more than its own collective


def _reduce_packed(tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """What ``reduce``, which is elementwise, gives for each tensor. The small ones of a dtype share a call.

    The collectives stay in the current graph, unless a result is for the CPU. A caller that doesn't defer collectives
    must start it.

    """
    packs: dict[Any, list[int]] = defaultdict(list)  # not by device, which may differ between the ranks
    for index, tensor in enumerate(tensors):
        packs[tensor.dtype if tensor.numel() <= _SMALL else index].append(index)
    results: dict[int, Tensor] = {}
    with _starting_unless_lazy(), _lazy_collectives():
        for indices in packs.values():
            results.update(zip(indices, _reduce_as_one([tensors[index] for index in indices], reduce)))
    if any(results[index].is_xla and not tensor.is_xla for index, tensor in enumerate(tensors)):
        _start_collectives()
    return [results[index] if tensor.is_xla else results[index].cpu() for index, tensor in enumerate(tensors)]


def _reduce_as_one(tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """The results are no views, so changing one leaves the others alone."""
    if len(tensors) == 1:
        return [reduce(tensors[0])]
    device = next((tensor for tensor in tensors if tensor.is_xla), tensors[0]).device
    tensors = [tensor if tensor.is_xla else tensor.to(device) for tensor in tensors]
    if all(tensor.ndim == 0 for tensor in tensors):  # as logged values are, and with fewer operations to trace
        return list(torch.ops.aten.unbind_copy.int(reduce(torch.stack(tensors))))
    whole = reduce(torch.cat([tensor.reshape(-1) for tensor in tensors]))
    parts = torch.ops.aten.split_with_sizes_copy.default(whole, [tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors)]
