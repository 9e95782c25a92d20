"""Leads calls for the global generators of ``torch``, ``numpy`` and ``random`` to those that the thread has chosen."""

import _random
import functools
import os
import random
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lightning.fabric.utilities.random_streams import _own

_RANK_STRIDE = 0x9E3779B9  # keeps the ranks of one seed apart from those of the next
_NOT_NOISE = frozenset(("randperm", "permutation", "shuffle", "seed", "get_state", "set_state"))
_drawing = threading.RLock()


def _redirect_generators() -> torch.library.Library:
    _redirect_module(np.random, np.random.mtrand._rand, _numpy_function)
    _redirect_module(random, random._inst, _python_function)  # type: ignore[attr-defined]
    random._inst.__class__ = _RedirectedRandom  # type: ignore[attr-defined]
    torch.random.default_generator = _RedirectedGenerator()  # type: ignore[attr-defined,assignment]
    # A loader's worker that is forked in the middle of another thread's draw would find the generator locked for ever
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
    given = next((item for item in (*args, *kwargs.values()) if isinstance(item, torch.Generator)), None)
    if given is None or given._cdata == torch.default_generator._cdata:
        args = tuple(item for item in args if item is not given or item is None)
        kwargs["generator"] = torch.default_generator if _own.streams is None else _own.streams.torch
        if _own.noise_rank is not None and _is_noise(operator.overloadpacket.__name__, args):
            # One number for an array of any size, so that the ranks' common stream stays alike
            seed = torch.empty((), dtype=torch.int32, device="cpu").random_(generator=kwargs["generator"])
            kwargs["generator"] = torch.Generator().manual_seed(_for_rank(int(seed)))
    with _drawing:
        return operator.redispatch(keys, *args, **kwargs)


def _is_noise(name: str, args: tuple) -> bool:
    """A parameter that a step initializes must be the same on all ranks."""
    tensors = [item for item in args if isinstance(item, torch.Tensor)]
    if name in _NOT_NOISE or any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors):
        return False
    if name == "multinomial":
        return args[0].shape[:-1].numel() * args[1] > 1
    return any(tensor.numel() > 1 for tensor in tensors)


def _for_rank(seed: int) -> int:
    return (seed + (_own.noise_rank or 0) * _RANK_STRIDE) % 2**32


def _draw_with_numpy(name: str, *args: Any, **kwargs: Any) -> Any:
    """Only the result tells whether a call gives an array."""
    generator = np.random.mtrand._rand if _own.streams is None else _own.streams.numpy
    if name == "seed":
        _own.noise_rank = None  # as for torch
    picks_distinct = name == "choice" and not kwargs.get("replace", args[2] if len(args) > 2 else True)
    if name in _NOT_NOISE or picks_distinct:
        return getattr(generator, name)(*args, **kwargs)
    seed, scratch = generator.randint(2**32), _scratch.generator
    scratch.seed(seed)
    result = getattr(scratch, name)(*args, **kwargs)
    if _own.noise_rank and isinstance(result, np.ndarray) and result.size > 1:
        scratch.seed(_for_rank(seed))
        return getattr(scratch, name)(*args, **kwargs)
    return result


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.generator = np.random.RandomState(0)  # seeding one is far faster than making one


_scratch = _Scratch()


def _numpy_function(name: str) -> Callable:
    if _own.noise_rank is not None:
        return functools.partial(_draw_with_numpy, name)
    return getattr(_own.streams.numpy, name)  # type: ignore[union-attr]


def _python_function(name: str) -> Callable:
    return getattr(random._inst if _own.streams is None else _own.streams.python, name)


def _redirect_module(module: types.ModuleType, generator: Any, function_for: Callable[[str], Callable]) -> None:
    """The functions of ``random`` and ``numpy.random`` are the methods of one hidden generator."""
    names = {name for name in dir(generator) if not name.startswith("_") and name in vars(module)}

    class Redirected(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            is_led = name in names and (_own.streams is not None or _own.noise_rank is not None)
            return function_for(name) if is_led else super().__getattribute__(name)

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
        if name == "manual_seed":  # a step that seeds asks for particular numbers, whichever rank runs it
            _own.noise_rank = None
        return getattr(torch.default_generator if _own.streams is None else _own.streams.torch, name)


def _make_streams_global() -> None:
    """A data loader's worker process belongs to one rank alone."""
    streams = _own.streams
    if streams is not None:
        _own.base = _own.streams = None
        torch.set_rng_state(streams.torch.get_state())
        np.random.set_state(streams.numpy.get_state())
