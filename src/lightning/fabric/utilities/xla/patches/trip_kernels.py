"""Shows a recorder the calls that take tensors from the device to the host.

The few operators that they all go through get a kernel under a dispatch key that no tensor has, and a rank switches
that key on for its own thread. Unlike a dispatch mode, that changes no graph and leaves every other operator alone.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning.fabric.utilities.slowness.trips import _recording

_KEY_NAME = "TESTING_ONLY_GenericMode"  # PyTorch's one key for a mode that has no meaning of its own
_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)


def _switch_key(on: bool) -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, on)


def _is_xla(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_xla


def _inputs_to_cpu(inputs: list[Any]) -> list[Tensor]:
    copies = iter(torch.ops.aten._to_cpu.default([item for item in inputs if isinstance(item, Tensor)]))
    return [next(copies) if isinstance(item, Tensor) else _as_wrapped_number(item) for item in inputs]


def _as_wrapped_number(number: Any) -> Tensor:
    """The mark decides the dtype of an operation's result, and only autograd hands out a tensor that has it."""
    with torch.inference_mode(False), torch.enable_grad():
        product: Any = torch.ones((), device="cpu", requires_grad=True) * number
    return product.grad_fn._saved_other


def _to_number(value: Any) -> Any:
    return torch.ops.aten._local_scalar_dense.default(value) if isinstance(value, Tensor) else value


# For each operator, what runs it, and whether a call with these arguments leaves the device. PyTorch passes the 2 of
# `x + 2` as a tensor that is marked as a wrapped number, and a kernel in Python gets that as a number again.
_OPERATORS: dict[str, tuple[Callable, Callable[..., bool]]] = {
    "_to_cpu": (_inputs_to_cpu, lambda inputs: any(map(_is_xla, inputs))),  # the start of every fallback
    "_local_scalar_dense": (_to_number, _is_xla),
    "_to_copy": (
        torch.ops.aten._to_copy.default,
        lambda tensor, device=None, **_: device is not None and device.type == "cpu" and _is_xla(tensor),
    ),
    "copy_": (torch.ops.aten.copy_.default, lambda target, source, *_: _is_xla(source) and not _is_xla(target)),
}


def _register_kernels() -> Any:
    keys = torch._C.DispatchKeySet(_KEY)

    def kernel_for(name: str) -> Callable:
        operator, leaves_device = _OPERATORS[name]

        @torch.compiler.disable
        def kernel(*args: Any, **kwargs: Any) -> Any:
            recorder = _recording.recorder
            with torch._C._ExcludeDispatchKeyGuard(keys), torch._C.DisableTorchFunction():
                if recorder is None or not leaves_device(*args, **kwargs):
                    return operator(*args, **kwargs)
                return recorder._record(functools.partial(operator, *args, **kwargs), name == "_to_cpu")

        return kernel

    others, ours = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for name in _OPERATORS:
        ours.impl(name, kernel_for(name), _KEY_NAME)
    os.register_at_fork(after_in_child=lambda: _switch_key(False))  # as in a loader's workers
    return others, ours
