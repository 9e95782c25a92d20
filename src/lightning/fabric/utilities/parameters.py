"""Moves modules to and from a TPU, for which ``Module.to`` has to make new tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module, Parameter


@contextmanager
def _keep_parameters(module: Optional[Module]) -> Iterator[None]:
    """Around a move: each parameter stays the same object, as on a GPU, so ties and optimizers still hold."""
    slots: list[tuple[Any, str, Tensor]] = [
        (tensors, name, tensor)
        for submodule in (() if module is None else module.modules())
        for tensors in (submodule._parameters, submodule._buffers)
        for name, tensor in tensors.items()
        if tensor is not None
    ]
    yield
    moved: dict[Tensor, Tensor] = {}
    for tensors, name, old in slots:
        if old not in moved:
            moved[old] = _take_over(old, tensors[name]) if isinstance(old, Parameter) else tensors[name]
        tensors[name] = moved[old]


def _take_over(old: Any, new: Tensor) -> Tensor:
    if old is not new:
        # `torch.utils.swap_tensors` would drop its attributes, and refuse one that an old graph refers to
        torch._C._swap_tensor_impl(old, new)
        for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            if hooks := getattr(old, name):
                setattr(old, name, hooks)  # attaches them to the new data
    return old
