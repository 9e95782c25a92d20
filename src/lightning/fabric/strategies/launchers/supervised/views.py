"""Keeps tensors and arrays that share memory in a worker sharing it in the main process."""

import ctypes
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor

from lightning.fabric.strategies.launchers.supervised.pickling import _Reduced
from lightning.fabric.strategies.launchers.supervised.watches import _is_plain_memory

_ALIGNMENT = 16  # bytes, which suits every dtype
_SMALL = 2**20  # bytes that may be sent without need


@dataclass
class _Memory:
    """The part of one allocation that views show, by its addresses."""

    owner: Any  # keeps it alive
    start: int
    end: int
    shown: int = 0  # bytes, with those counted twice that two views show
    views: int = 0
    base: Any = None  # is loaded as a tensor or an array that has this memory

    @property
    def is_shared(self) -> bool:
        """A few rows from all over a large table are sent by themselves."""
        size = self.end - self.start
        return (self.views > 1 or self.shown > size) and size <= max(2 * self.shown, _SMALL)


class _Views:
    """Serves two passes of a pickler. The first finds what is shared, and needs a second only if anything is.

    Args:
        known: Tensors and arrays that the reader has too.

    """

    def __init__(self, known: Iterable[Any]) -> None:
        self._known = {place[0]: obj for obj in known if (place := _place_of(obj))}
        self._memories: dict[int, _Memory] = {}
        self.needs_second_pass = self.is_second_pass = False

    def reduce(self, obj: Any) -> Optional[tuple]:
        """``None`` if the object is to be sent by itself."""
        if getattr(obj, "_is_data", False) or (place := _place_of(obj)) is None:
            return None
        origin, address, start, end = place
        if origin in self._known:
            return _reduce_view(obj, self._known[origin], address - origin)
        start -= (start - origin) % _ALIGNMENT
        memory = self._memories.setdefault(origin, _Memory(obj, start, end))
        if not self.is_second_pass:
            memory.start, memory.end = min(memory.start, start), max(memory.end, end)
            memory.shown, memory.views = memory.shown + obj.nbytes, memory.views + 1
            self.needs_second_pass |= memory.views > 1 or memory.is_shared
            return (tuple, ()) if self.needs_second_pass else None
        if not memory.is_shared:
            return None
        if memory.base is None:
            data = (ctypes.c_ubyte * (memory.end - memory.start)).from_address(memory.start)
            memory.base = _Reduced(_from_bytes, (pickle.PickleBuffer(data),))
        return _reduce_view(obj, memory.base, address - memory.start)


def _allocation_of(array: Any) -> np.ndarray:
    found = array
    while (array := getattr(array, "base", None)) is not None:
        found = array if isinstance(array, np.ndarray) else found
    return found


def _place_of(obj: Any) -> Optional[tuple[int, int, int, int]]:
    """The addresses of its allocation, of its first element, and of both ends of what it shows."""
    if type(obj) is Tensor and _is_plain_memory(obj) and not obj.is_conj() and not obj.is_neg():
        size, origin, address = obj.element_size(), obj.untyped_storage().data_ptr(), obj.data_ptr()
        strides = [size * stride for stride in obj.stride()]
    elif type(obj) is np.ndarray and obj.size and not obj.dtype.hasobject and _allocation_of(obj).flags.forc:
        size, origin, address, strides = (
            obj.itemsize,
            _allocation_of(obj).ctypes.data,
            obj.ctypes.data,
            list(obj.strides),
        )
    else:
        return None
    reaches = [(length - 1) * stride for length, stride in zip(obj.shape, strides)]
    return (
        origin,
        address,
        address + sum(min(0, it) for it in reaches),
        address + size + sum(max(0, it) for it in reaches),
    )


def _reduce_view(obj: Any, base: Any, offset: int) -> tuple:
    if isinstance(obj, Tensor):
        return _tensor_view, (
            base,
            obj.dtype,
            offset,
            tuple(obj.shape),
            obj.stride(),
            obj.requires_grad and obj.is_leaf,
        )
    return _array_view, (base, obj.dtype, offset, obj.shape, obj.strides, obj.flags.writeable)


def _from_bytes(data: Any) -> Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


def _tensor_view(base: Any, dtype: torch.dtype, offset: int, shape: tuple, strides: tuple, trains: bool) -> Tensor:
    tensor = base if isinstance(base, Tensor) else _from_bytes(_allocation_of(base).ravel("K").view(np.uint8))
    view = torch.empty(0, dtype=dtype, device="cpu")
    return view.set_(tensor.untyped_storage(), offset // dtype.itemsize, shape, strides).requires_grad_(trains)


def _array_view(base: Any, dtype: np.dtype, offset: int, shape: tuple, strides: tuple, writes: bool) -> np.ndarray:
    if isinstance(base, Tensor):
        base = torch.empty(0, dtype=torch.uint8, device="cpu").set_(base.untyped_storage()).numpy()
    view: np.ndarray = np.ndarray(shape, dtype, _allocation_of(base).ravel("K").view(np.uint8), offset, strides)
    view.flags.writeable &= writes
    return view
