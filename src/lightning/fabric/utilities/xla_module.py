"""Prepares modules for XLA devices, to and from which ``Module.to`` has to make new tensors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Optional

import torch
from torch.nn import Module
from torch.optim import Optimizer


@contextmanager
def _keep_sharing(module: Optional[Module], optimizers: Iterable[Optimizer] = ()) -> Iterator[None]:
    """Around a move: keeps tied tensors tied, and points the optimizers at the moved parameters."""
    slots: list[tuple[Any, str, Any]] = [
        (tensors, name, tensor)
        for submodule in (() if module is None else module.modules())
        for tensors in (submodule._parameters, submodule._buffers)
        for name, tensor in tensors.items()
        if tensor is not None
    ]
    yield
    moved: dict[Any, Any] = {}
    for tensors, name, old in slots:
        tensors[name] = moved.setdefault(old, tensors[name])
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["params"][:] = [moved.get(parameter, parameter) for parameter in group["params"]]
        for parameter in list(optimizer.state):
            optimizer.state[moved.get(parameter, parameter)] = optimizer.state.pop(parameter)


def _clear_for_broadcast(module: Module) -> None:
    """torch_xla broadcasts weights by multiplying the receivers' by zero, which does not get rid of a NaN."""
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.zero_()
