"""Runs an operator on the host. The emulator uses this too, so it imports nothing of Lightning's."""

from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only


def _run_on_host(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    """What the operator writes to its arguments is copied back to them."""
    args = tuple(_as_declared(value, argument) for value, argument in zip(args, operator._schema.arguments))
    leaves = tree_leaves((args, kwargs))
    places = [leaf.device if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    device = next(place for place in places if isinstance(place, torch.device) and place.type != "cpu")
    copies = {id(leaf): leaf.cpu() for leaf in leaves if isinstance(leaf, Tensor)}

    def to_host(leaf: Any) -> Any:
        return torch.device("cpu") if isinstance(leaf, torch.device) else copies.get(id(leaf), leaf)

    with torch._C._AutoDispatchBelowAutograd():
        result = operator(*tree_map(to_host, args), **tree_map(to_host, kwargs))
    written = {}
    for index, argument in enumerate(operator._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            for target in tree_leaves(args[index] if index < len(args) else kwargs[argument.name]):
                copy = copies[id(target)]
                written[id(copy)] = _overwrite(target, copy)
    return tree_map_only(
        Tensor, lambda tensor: written[id(tensor)] if id(tensor) in written else tensor.to(device), result
    )


def _overwrite(target: Tensor, values: Tensor) -> Tensor:
    """As a kernel does, unseen by autograd, which may have saved ``target`` for the backward."""
    with torch.autograd._unsafe_preserve_version_counter(() if target.is_inference() else (target,)):
        return (target if target.shape == values.shape else target.resize_(values.shape)).copy_(values)


def _as_declared(value: Any, argument: Any) -> Any:
    """A kernel in Python is given the 2 of ``zeta(x, 2)`` as a number, where the operator takes a tensor."""
    is_number = isinstance(value, (int, float)) and isinstance(argument.type, torch.TensorType)
    return torch.tensor(value, device="cpu") if is_number else value
