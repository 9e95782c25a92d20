"""Records where a rank takes tensors from its device to the host: blocking reads, and operations that run on the CPU.

torch_xla only counts these, for a whole process. So the few operators that they all go through get a kernel under a
dispatch key that no tensor has, and a rank switches that key on for its own thread. Unlike a dispatch mode, that
changes no graph and leaves every other operator alone.

"""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.xla.once import _once
from lightning.fabric.utilities.xla.user_line import _Origin, _origin

_KEY_NAME = "TESTING_ONLY_GenericMode"  # PyTorch's one key for a mode that has no meaning of its own
_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)


class _Trip(NamedTuple):
    """One read or fallback. Lightning's transfer for the progress bar and the loggers goes through no operator.

    Attributes:
        origin: The lines that have caused it.
        fallbacks: Empty for a read. Otherwise the operator, such as ``aten::nonzero``, and any that the other rank of
            the process has fallen back on meanwhile.
        seconds: How long the rank has waited for the tensors, which includes compiling and running their graph.

    """

    origin: _Origin
    fallbacks: frozenset[str]
    seconds: float


class _TripRecorder:
    """Appends to ``trips`` what the calling rank does between ``start`` and ``stop``, in a backward too."""

    # For the threads of autograd, which inherit the key and nothing else. Only a lone rank uses them.
    _latest: Optional["_TripRecorder"] = None

    def __init__(self) -> None:
        self.trips: list[_Trip] = []
        self._thread = threading.get_ident()
        self._counts: dict[str, int] = {}

    def start(self) -> None:
        _register_kernels()
        self._counts = _count_fallbacks()
        _context.trip_recorder = _TripRecorder._latest = self
        _switch_key(True)

    def stop(self) -> None:
        if _context.trip_recorder is self:
            _context.trip_recorder = None
            _switch_key(False)

    def _record(self, call: Callable[[], Any], is_fallback: bool) -> Any:
        fallbacks: frozenset[str] = frozenset()
        if is_fallback:
            before, self._counts = self._counts, _count_fallbacks()
            fallbacks = frozenset(name for name, count in self._counts.items() if count > before.get(name, 0))
            if not fallbacks:  # a further argument of the same operation
                return call()
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        frame = sys._getframe()
        while frame.f_back is not None and frame.f_globals.get("__name__") in (__name__, "torch._dynamo.eval_frame"):
            frame = frame.f_back
        origin = _origin(frame)
        if origin.user is None and threading.get_ident() != self._thread:
            origin = _origin(sys._current_frames().get(self._thread))
        self.trips.append(_Trip(origin, fallbacks, seconds))
        return result


def _count_fallbacks() -> dict[str, int]:
    import torch_xla.debug.metrics as metrics

    names = (name for name in metrics.executed_fallback_ops() if name != "aten::_local_scalar_dense")  # that is a read
    return {name: metrics.counter_value(name) or 0 for name in names}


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


@_once
def _register_kernels() -> Any:
    keys = torch._C.DispatchKeySet(_KEY)

    def kernel_for(name: str) -> Callable:
        operator, leaves_device = _OPERATORS[name]

        @torch.compiler.disable
        def kernel(*args: Any, **kwargs: Any) -> Any:
            recorder = _context.trip_recorder or _TripRecorder._latest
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
    return others, ours  # which stay registered while they are alive
