"""Puts kernels of ours in front of a runtime's operators, from that runtime's table."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Optional

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

from lightning.fabric.utilities.kernels.call import _by_name, _Call, _invoke, _operator

_BELOW = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect).remove(DispatchKey.PythonDispatcher)


class _Row(NamedTuple):
    """One fault of a runtime.

    Attributes:
        fault: What goes wrong without the row.
        operators: The names of overloads, with spaces between them. They are aten's, unless they name a namespace.
        kernel: Takes a ``_Call``, and its arguments by name.
        source: The report of the fault, or where we know of none, the code that has it.
        example: Takes a device, on which the bare runtime gives another result than the CPU. ``None`` if the
            fault needs a setting, and so a test of its own.
        when: Takes the arguments by name, and tells whether the call has the fault. Other calls are left alone.
        differentiable: Whether autograd records the kernel's operations, and so derives its gradient. Otherwise the
            kernel runs beneath autograd, where a gradient's operator needs a row of its own.

    """

    fault: str
    operators: str
    kernel: Callable[..., Any]
    source: str
    example: Optional[Callable[[torch.device], Any]]
    when: Optional[Callable[..., Any]] = None
    differentiable: bool = False


def _mend_operators(table: Iterable[_Row], backend: str) -> list[torch.library.Library]:
    """``backend`` is the dispatch key of the runtime's kernels.

    They stay in place, since torch 2.8 can't call a kernel that has been replaced. Ours go under the backend's key for
    autograd, or under ``BackendSelect``: the last key before the runtime, which the calls of all devices pass.

    """
    chains = defaultdict(list)
    for row in table:
        for name in row.operators.split():
            chains[_operator(name), row.differentiable].append(row)
    libraries = {name: torch.library.Library(name, "IMPL") for name in {operator.namespace for operator, _ in chains}}
    for (operator, differentiable), rows in chains.items():
        if differentiable:
            key, only = f"Autograd{backend}", None
            runtime = _with_autograd(operator, key)
        else:
            key, only = "BackendSelect", getattr(DispatchKey, backend)
            runtime = _kernel_at(operator, only)
        route = functools.partial(_route, operator, _chain(operator, rows, runtime), only)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel for autograd is replaced
            libraries[operator.namespace].impl(operator, torch.compiler.disable(route), key, with_keyset=True)
    return list(libraries.values())


def _has_kernel(operator: OpOverload, key: DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


@functools.cache
def _kernel_at(operator: OpOverload, key: DispatchKey) -> Callable[..., Any]:
    """A kernel in Python is given the 2 of ``x // 2`` as a number, which ``redispatch`` would refuse."""
    if _has_kernel(operator, key):
        return functools.partial(operator._op_dk, key)
    return functools.partial(operator.redispatch, DispatchKeySet(key))


def _with_autograd(operator: OpOverload, name: str) -> Callable[..., Any]:
    """Only TorchTPU's table meets an operator for which the runtime has a gradient of its own."""
    if _has_kernel(operator, key := getattr(DispatchKey, name)):
        return functools.partial(torch.library.get_kernel(operator, name).call_boxed, DispatchKeySet(key))
    has_formula = _has_kernel(operator, DispatchKey.Autograd)
    return _kernel_at(operator, DispatchKey.Autograd if has_formula else DispatchKey.CompositeImplicitAutograd)


def _chain(operator: OpOverload, rows: list[_Row], runtime: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
    """Each row proceeds to the next, and the last to the runtime."""
    if not rows:
        return functools.partial(_invoke, operator, runtime)
    row, rest = rows[0], _chain(operator, rows[1:], runtime)

    def run(arguments: dict[str, Any]) -> Any:
        if row.when is not None and not row.when(**arguments):
            return rest(arguments)
        with torch._C._DisableAutocast():  # which has had its say on the operator as a whole
            return row.kernel(_Call(operator, arguments, rest), **arguments)

    return run


def _route(
    operator: OpOverload, run: Callable, only: Optional[DispatchKey], keys: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """If ``only`` is a backend, the calls of others go straight to their kernels."""
    with torch._C.DisableTorchFunction():
        if only is not None and (key := (keys & _BELOW).highestPriorityTypeId()) != only:
            return _kernel_at(operator, key)(*args, **kwargs)
        return run(_by_name(operator, args, kwargs))
