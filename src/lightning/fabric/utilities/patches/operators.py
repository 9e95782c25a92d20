"""Puts kernels of ours in front of a runtime's operators, from that runtime's table."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


class _Row(NamedTuple):
    """One fault of a runtime.

    Attributes:
        fault: What goes wrong without the row.
        operators: The names of aten's overloads, with spaces between them.
        kernel: Takes a ``_Call``, and its arguments by name. It runs beneath autograd, so a gradient's operator needs a
            row of its own.
        upstream: The report of the fault, or where we know of none, the code that has it.
        example: Takes a device, on which the bare runtime gives another result than the CPU.

    """

    fault: str
    operators: str
    kernel: Callable[..., Any]
    upstream: str
    example: Callable[[torch.device], Any]


class _Call(NamedTuple):
    """One call of an operator. The argument that aten calls ``self`` is ``input``."""

    operator: OpOverload
    arguments: dict[str, Any]
    next_kernel: Callable[[dict[str, Any]], Any]

    def proceed(self, **changes: Any) -> Any:
        """Hands the call to the table's next row for this operator, and after the last to the runtime."""
        return self.next_kernel({**self.arguments, **changes})

    def through(self, function: Callable[..., Any], **changes: Any) -> Any:
        """Hands the call to a function with the operator's signature."""
        return _invoke(self.operator, function, {**self.arguments, **changes})


def _mend_operators(table: Iterable[_Row], backend: str) -> torch.library.Library:
    """``backend`` is the dispatch key of the runtime's kernels.

    They stay in place, since torch 2.8 can't call a kernel that has been replaced. Ours go under ``BackendSelect``,
    the last key before them, which every call passes.

    """
    kernels = defaultdict(list)
    for row in table:
        for name in row.operators.split():
            kernels[_operator(name)].append(row.kernel)
    library = torch.library.Library("aten", "IMPL")
    for operator, chain in kernels.items():
        route = functools.partial(_route, operator, chain, torch._C._parse_dispatch_key(backend))
        library.impl(operator, torch.compiler.disable(route), "BackendSelect", with_keyset=True)
    return library


def _route(operator: OpOverload, chain: list[Callable], backend: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    keys = keys & _BELOW
    runtime = functools.partial(operator.redispatch, keys)

    def run(index: int, arguments: dict[str, Any]) -> Any:
        if index == len(chain):
            return _invoke(operator, runtime, arguments)
        return chain[index](_Call(operator, arguments, functools.partial(run, index + 1)), **arguments)

    with torch._C.DisableTorchFunction():
        if keys.highestPriorityTypeId() != backend:
            return runtime(*args, **kwargs)
        with torch._C._DisableAutocast():
            return run(0, _by_name(operator, args, kwargs))


def _operator(name: str) -> OpOverload:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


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
    items = list(arguments.items())
    return function(*(value for _, value in items[:positional]), **dict(items[positional:]))
