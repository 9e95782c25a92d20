"""Gives each rank of a TPU v2 or v3 process the CPU random streams that a process of its own would have.

The first rank of a process keeps the global generators of ``torch``, ``numpy`` and ``random``. For any other, calls
that would use those are led to generators of its own, which start in the same state.

"""

import _random
import copy
import functools
import os
import random
import threading
import types
from typing import Any, NamedTuple, Optional

import numpy as np
import torch

_drawing = threading.RLock()


class _Streams(NamedTuple):
    torch: torch.Generator
    numpy: Any
    python: random.Random


class _Own(threading.local):
    # The rank's CPU generators, where another rank of the process has the global ones
    streams: Optional[_Streams] = None


_own = _Own()


def _separate_streams() -> None:
    """Call it on each rank but the first of a process, one at a time, while none of them draws a number."""
    python = random.Random()  # noqa: S311
    python.setstate(random.getstate())
    generator = torch.Generator().manual_seed(torch.initial_seed())
    generator.set_state(torch.get_rng_state())
    _own.streams = _Streams(generator, copy.deepcopy(np.random.mtrand._rand), python)


def _redirect_generators() -> torch.library.Library:
    _redirect_module(np.random, np.random.mtrand._rand, "numpy")
    _redirect_module(random, random._inst, "python")  # type: ignore[attr-defined]
    random._inst.__class__ = _RedirectedRandom  # type: ignore[attr-defined]
    torch.random.default_generator = _RedirectedGenerator()  # type: ignore[attr-defined,assignment]
    # A loader's worker that is forked in the middle of the other rank's draw would find the generator locked for ever
    for lock in (_drawing, np.random.mtrand._rand._bit_generator.lock):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    os.register_at_fork(after_in_child=_make_streams_global)

    # `BackendSelect` is on the way of every call, and free for the operators that do the drawing
    kernels = torch.library.Library("aten", "IMPL")
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        if namespace == "aten" and any(argument.name == "generator" for argument in schema.arguments):
            operator = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
            if _has_kernel(operator, "CPU") and not _has_kernel(operator, "BackendSelect"):
                kernels.impl(operator, functools.partial(_draw, operator), "BackendSelect", with_keyset=True)
    return kernels


def _has_kernel(operator: Any, key: str) -> bool:
    return torch._C._dispatch_has_kernel(operator.name()) and operator.has_kernel_for_dispatch_key(
        getattr(torch._C.DispatchKey, key)
    )


def _draw(operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    keys = keys & torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    if keys.highestPriorityTypeId() != torch._C.DispatchKey.CPU:
        return operator.redispatch(keys, *args, **kwargs)
    streams = _own.streams
    if streams is not None:
        given = next((item for item in (*args, *kwargs.values()) if isinstance(item, torch.Generator)), None)
        if given is None or given._cdata == torch.default_generator._cdata:
            args = tuple(item for item in args if item is not given or item is None)
            kwargs["generator"] = streams.torch
    with _drawing:
        return operator.redispatch(keys, *args, **kwargs)


def _redirect_module(module: types.ModuleType, generator: Any, field: str) -> None:
    """The functions of ``random`` and ``numpy.random`` are the methods of one hidden generator."""
    names = {name for name in dir(generator) if not name.startswith("_") and name in vars(module)}

    class Redirected(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            streams = _own.streams if name in names else None
            return super().__getattribute__(name) if streams is None else getattr(getattr(streams, field), name)

    module.__class__ = Redirected


def _on_own_stream(name: str) -> Any:
    method = getattr(_random.Random, name)
    return lambda generator, *args: method(generator if _own.streams is None else _own.streams.python, *args)


class _RedirectedCore(_random.Random):
    __slots__ = ()
    random, getrandbits, seed, getstate, setstate = map(
        _on_own_stream, ("random", "getrandbits", "seed", "getstate", "setstate")
    )


class _RedirectedRandom(random.Random, _RedirectedCore):  # type: ignore[misc]
    """For functions that were imported from ``random`` by name. All but ``random`` itself end in the core."""

    @property
    def gauss_next(self) -> Any:
        return vars(self if _own.streams is None else _own.streams.python)["gauss_next"]

    @gauss_next.setter
    def gauss_next(self, value: Any) -> None:
        vars(self if _own.streams is None else _own.streams.python)["gauss_next"] = value


class _RedirectedGenerator:
    """What ``torch.manual_seed``, ``torch.get_rng_state`` and the like act on."""

    def __getattr__(self, name: str) -> Any:
        streams = _own.streams
        return getattr(torch.default_generator if streams is None else streams.torch, name)


def _make_streams_global() -> None:
    """A data loader's worker process belongs to one rank alone."""
    streams = _own.streams
    if streams is not None:
        _own.streams = None
        torch.set_rng_state(streams.torch.get_state())
        np.random.set_state(streams.numpy.get_state())
