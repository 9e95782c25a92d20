"""One call of an operator, with all its arguments by name. The one that aten calls ``self`` is ``input``."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only


class _Call(NamedTuple):
    operator: OpOverload
    arguments: dict[str, Any]
    rest: Callable[[dict[str, Any]], Any]

    def proceed(self, **changes: Any) -> Any:
        """Hands the call to the table's next row for this operator, and after the last to the runtime."""
        return self.rest({**self.arguments, **changes})

    def through(self, function: Callable[..., Any], **changes: Any) -> Any:
        """Hands the call to a function with the operator's signature."""
        return _invoke(self.operator, function, {**self.arguments, **changes})

    def outline(self) -> Any:
        """The result as meta tensors, which have a shape and a type."""
        return self.through(self.operator, **self.mapped(lambda tensor: _blank(tensor, "meta")))

    def mapped(self, function: Callable[[Tensor], Any]) -> dict[str, Any]:
        """The arguments, with ``function`` applied to each tensor."""
        return tree_map_only(Tensor, function, self.arguments)

    def deliver(self, result: Tensor) -> Tensor:
        """For a kernel that also serves an overload with ``out``, or one that works in place."""
        out = self.arguments["input"] if self.operator._schema.name.endswith("_") else self.arguments.get("out")
        return result if out is None else out.resize_(result.shape).copy_(result)


def _blank(tensor: Tensor, device: str) -> Tensor:
    """Of an XLA tensor, ``empty_like`` would give one that is wrapped for functionalization."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)


def _operator(name: str) -> OpOverload:
    namespace, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")


@functools.cache
def _signature(operator: OpOverload) -> tuple[dict[str, Any], int]:
    """The defaults by name, and how many of the arguments are positional."""
    arguments = operator._schema.arguments
    defaults = {"input" if argument.name == "self" else argument.name: argument.default_value for argument in arguments}
    return defaults, sum(not argument.kwarg_only for argument in arguments)


def _by_name(operator: OpOverload, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults, _ = _signature(operator)
    return {**defaults, **dict(zip(defaults, args)), **kwargs}


def _invoke(operator: OpOverload, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    _, positional = _signature(operator)
    values = list(arguments.values())
    return function(*values[:positional], **dict(list(arguments.items())[positional:]))
