"""Keeps one copy of each gradient on the device.

Autograd leaves the gradient of a linear layer as a transposed view of a product. On XLA a view has memory of its own,
and keeps its base alive, so every step's graph would return and hold both.

"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_WORTHWHILE = 2**18  # elements. For fewer, the time to trace this counts for more than the memory.


def _drop_gradient_bases(optimizers: Iterable[Any]) -> None:
    """Call it before the graph of a backward starts. Each gradient stays the same object, with the same version."""
    groups = (group for optimizer in optimizers for group in getattr(optimizer, "param_groups", ()))
    for weight in (weight for group in groups for weight in group["params"]):
        if weight.numel() >= _WORTHWHILE and _is_lone_view(gradient := weight.grad):
            with torch.autograd._unsafe_preserve_version_counter(gradient):
                gradient.set_(gradient.clone())


def _is_lone_view(gradient: Any) -> bool:
    """One that shares its base, as a part of a flat buffer does, must go on sharing it."""
    return (
        type(gradient) is Tensor
        and not gradient.requires_grad
        and torch._is_functional_tensor(gradient)
        and not torch._is_functional_tensor_base(gradient)
        and torch._C._storage_Use_Count(gradient.untyped_storage()._cdata) == 1
    )
