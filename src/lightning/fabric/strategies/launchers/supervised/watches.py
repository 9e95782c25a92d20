"""The ways in which an object holds state, each with how to see a change in it and how to repeat that elsewhere.

An object holds references (items, entries, attributes, slots), an array's memory, or native state, which only its
``__reduce_ex__`` can show. A watch takes many objects of one type at once, so that the loops over them run in C.

"""

import copy
import ctypes
import functools
import gc
import io
import mmap
import pickle
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from contextlib import suppress
from itertools import chain, compress, count
from operator import is_, is_not
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader

from lightning.fabric.strategies.launchers.supervised.pickling import _reduce_count
from lightning.fabric.utilities.describing import _checksum_of
from lightning.fabric.utilities.generator_states import _generator_state, _set_generator_state
from lightning.fabric.utilities.slowness.user_line import _owner

_flatten = chain.from_iterable
_SETTABLE = (io.StringIO, io.BytesIO, functools.partial)  # native holders, which others refer to


class _Change(NamedTuple):
    """``write(target, contents)`` repeats it. Without ``write``, all that refers to the target must get a new one."""

    write: Optional[Callable[[Any, Any], None]]
    target: Any
    contents: Any = None


class _Unsendable(NamedTuple):
    reason: str

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise pickle.PicklingError(self.reason)


class _ByValue(NamedTuple):
    """Is loaded as a copy of an array that the reader has too."""

    array: np.ndarray

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.array.__reduce_ex__(protocol)


class _Watch:
    """In its methods, ``known`` numbers the objects that both processes have, by their ``id``."""

    def __init__(self, objects: list[Any], base: Any) -> None:
        self.objects, self.base = objects, base
        self.before: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "before": None}

    def children(self) -> list[list]:
        return []

    def mark(self, known: Mapping[int, int]) -> None:
        """Notes the present state."""
        self.before = [self._read(obj, known) for obj in self.objects]

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        """What differs from the mark, or refers to an object in ``replaced``."""
        raise NotImplementedError

    def _read(self, obj: Any, known: Mapping[int, int]) -> Any:
        raise NotImplementedError


class _Items(_Watch):
    """The references in a list, set, deque or tuple. Holding the old ones keeps their addresses from being reused."""

    def children(self) -> list[list]:
        self.mark({})
        return self.before[1]

    def mark(self, known: Mapping[int, int]) -> None:
        if self.before is None:
            sizes, *columns = self._columns(self.objects)
            self.before = list(sizes), list(map(tuple, columns))

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        def is_same(old: tuple, new: Iterable) -> bool:
            return all(map(is_, old, new)) and (not replaced or replaced.isdisjoint(map(id, old)))

        old_sizes, old_columns = self.before
        sizes, *columns = self._columns(self.objects)
        if list(sizes) == old_sizes and all(map(is_same, old_columns, columns)):
            return
        start = 0
        for obj, size in zip(self.objects, old_sizes):
            old = [column[start : start + size] for column in old_columns]
            new = list(map(list, self._columns([obj])[1:]))
            start += size
            if len(new[0]) != size or not all(map(is_same, old, new)):
                yield from self._describe(obj, old, new, replaced)

    def _columns(self, objects: list[Any]) -> tuple[Iterable, ...]:
        """The size of each object, and then one or more columns, in which each object has that many places."""
        return map(self.base.__len__, objects), _flatten(map(self.base.__iter__, objects))

    def _describe(self, obj: Any, old: list[list], new: list[list], replaced: set[int]) -> Iterator[_Change]:
        if self.base in (tuple, frozenset):
            yield _Change(None, obj)
        elif self.base is list and not replaced:
            kept = next(compress(count(), map(is_not, old[0], new[0])), min(len(old[0]), len(new[0])))
            yield _Change(_write_tail, obj, (kept, new[0][kept:]))
        else:
            yield _Change(_write_items, obj, (self.base, new[0]))


class _Entries(_Items):
    """The keys and values of a dict."""

    def _columns(self, objects: list[Any]) -> tuple[Iterable, ...]:
        keys, items = map(self.base.__iter__, objects), map(self.base.values, objects)
        return map(dict.__len__, objects), _flatten(keys), _flatten(items)

    def _describe(self, obj: Any, old: list[list], new: list[list], replaced: set[int]) -> Iterator[_Change]:
        yield _Change(_write_entries, obj, (self.base, *new))


class _Attributes(_Items):
    """Each attribute is a change of its own."""

    def _columns(self, objects: list[Any]) -> tuple[Iterable, ...]:
        tables = self._tables(objects)
        return map(len, tables), _flatten(tables), _flatten(map(dict.values, tables))

    def _tables(self, objects: list[Any]) -> list[dict]:
        return list(map(vars, objects))

    def _describe(self, obj: Any, old: list[list], new: list[list], replaced: set[int]) -> Iterator[_Change]:
        before, now = dict(zip(*old)), dict(zip(*new))
        for name, value in now.items():
            is_workers = name == "_iterator" and isinstance(obj, DataLoader)  # which a loader starts again by itself
            if (name not in before or before[name] is not value or id(value) in replaced) and not is_workers:
                yield _Change(self._write, obj, (name, value))
        yield from (_Change(self._write, obj, (name,)) for name in before if name not in now)

    @staticmethod
    def _write(target: Any, contents: tuple) -> None:
        vars(target).update([contents]) if len(contents) == 2 else vars(target).pop(contents[0], None)


class _ThreadAttributes(_Attributes):
    """Those of a ``threading.local``. A rank's thread starts without the main thread's, which it has not deleted."""

    def _describe(self, obj: Any, old: list[list], new: list[list], replaced: set[int]) -> Iterator[_Change]:
        return (change for change in super()._describe(obj, old, new, replaced) if len(change.contents) == 2)


class _Slots(_Attributes):
    """``base`` holds the names."""

    def _tables(self, objects: list[Any]) -> list[dict]:
        tables: list[dict] = [{} for _ in objects]
        for name in self.base:
            for table, obj in zip(tables, objects):
                try:  # noqa: SIM105
                    table[name] = object.__getattribute__(obj, name)
                except (AttributeError, ValueError):  # an empty slot or cell
                    pass
        return tables

    @staticmethod
    def _write(target: Any, contents: tuple) -> None:
        (object.__setattr__ if len(contents) == 2 else object.__delattr__)(target, *contents)


class _Class(_Watch):
    def mark(self, known: Mapping[int, int]) -> None:
        pass

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        if set(map(type, self.objects)) != {self.base}:
            changed = (obj for obj in self.objects if type(obj) is not self.base)
            yield from (_Change(_Slots._write, obj, ("__class__", type(obj))) for obj in changed)


class _Tensors(_Watch):
    """``base`` tells whether they are a module's weights, which are sent in any case and so need no checksum."""

    def _read(self, obj: Any, known: Mapping[int, int]) -> Any:
        if is_lazy(obj) or obj.is_meta:
            return None
        storage = checksum = None
        with suppress(Exception):  # not every kind of tensor has one. Holding it keeps its address from being reused.
            storage = (obj.data_ptr(), obj.untyped_storage(), obj.shape, obj.stride(), obj.dtype)
        if not self.base and obj.is_cpu:
            checksum = _checksum_of_tensor(obj) if _is_plain_memory(obj) else _digest(obj, {})
        return storage, checksum, obj.requires_grad

    def unmoved(self) -> Iterator[Tensor]:
        """Those whose memory the main process has too."""
        for obj, before in zip(self.objects, () if self.base else self.before):
            if before and before[0] and _is_plain_memory(obj) and obj.data_ptr() == before[0][0]:
                yield obj

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        for obj, before in zip(self.objects, self.before):
            now = self._read(obj, known) if obj.is_cpu or obj.is_meta else (None,)
            if now is not None and (self.base or now != before):
                is_in_place = before is not None and now[0] is not None and now[0] == before[0]
                yield _Change(_copy_to_tensor if is_in_place else _write_tensor, obj, _data_of(obj))


class _Arrays(_Watch):
    """Also what else shows an array's memory: a record, or a ``memoryview``."""

    def children(self) -> list[list]:
        return [list(array.flat) for array in map(np.asarray, self.objects) if array.dtype == object]

    def _read(self, obj: Any, known: Mapping[int, int]) -> Any:
        array = np.asarray(obj)
        if not array.flags.writeable or _is_mapped(array):  # what is written to a file needs no sending
            return None
        if array.dtype == object:
            return array.shape, array.dtype, np.ascontiguousarray(array).tobytes(), array.copy()
        return array.shape, array.dtype, _digest(array, known) if array.dtype.hasobject else _checksum(array), None

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        for obj, before in zip(self.objects, self.before):
            if before is None or (now := self._read(obj, known)) is None:
                continue
            if now[:2] != before[:2]:
                yield _Change(None, obj)
            elif now[2] != before[2] or (now[3] is not None and not replaced.isdisjoint(map(id, now[3].flat))):
                yield _Change(_write_array, obj, _ByValue(np.asarray(obj)))


class _Generators(_Watch):
    def _read(self, obj: Any, known: Mapping[int, int]) -> Any:
        return _digest(_generator_state(obj), {})

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        for obj, before in zip(self.objects, self.before):
            if self._read(obj, known) != before:
                yield _Change(_set_generator_state, obj, _generator_state(obj))


class _Whole(_Watch):
    """Objects that are native or pickle themselves. Each comes back whole, as ``pickle`` sees it, or not at all.

    ``base`` tells whether their attributes are all that they hold, so that a copy's can take their place.

    """

    def _read(self, obj: Any, known: Mapping[int, int]) -> Any:
        attributes = getattr(obj, "__dict__", {})  # a native object makes it when first asked, and then pickles it
        own = attributes.items() if _is_own_class(type(obj)) else ()
        flags = repr([item for item in own if type(item[1]) in (bool, int, float, str)])
        if reduced := _reduce(obj):
            parts = reduced[1:3], [list(part) for part in reduced[3:5] if part]
            if (digest := _digest(parts, known)) is not None:
                return digest, flags
        with suppress(Exception):
            if isinstance(obj.__reduce_ex__(5), str):  # it goes by its name, as a function with a cache does
                return None, None
        _checksum_of(obj)  # as the comparison of the ranks will, which gives a generator a frame to refer to
        # Its references still tell of a change
        return None, [(id(part), _digest(part, known)) for part in gc.get_referents(obj)]

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        for obj, before in zip(self.objects, self.before):
            if id(obj) in replaced or (now := self._read(obj, known)) == before:
                continue
            if now[0] is None:
                yield _refuse(obj, f"a {type(obj).__name__} can't be pickled")
            elif now[0] == before[0]:
                yield _refuse(obj, f"a {type(obj).__name__} doesn't pickle what has changed")
            elif self.base:
                yield _Change(_write_rebuilt, obj, _reduce(obj))
            elif type(obj) in _SETTABLE:
                yield _Change(type(obj).__setstate__, obj, obj.__reduce_ex__(5)[2])
            elif isinstance(obj, MutableSequence):
                yield _Change(_write_slice, obj, obj[:])
            else:
                yield _Change(None, obj)


class _Live(_Watch):
    """Objects whose state goes with a thread, a lock or a connection. The main process keeps them as they are."""

    def _read(self, obj: Any, known: Mapping[int, int]) -> Any:
        attributes = dict(getattr(obj, "__dict__", {}))  # which keeps the addresses of the old values from being reused
        return list(map(id, attributes.values())), _checksum_of(attributes), attributes

    def changes(self, known: Mapping[int, int], replaced: set[int]) -> Iterator[_Change]:
        for obj, before in zip(self.objects, self.before):
            if self._read(obj, known)[:2] != before[:2]:
                yield _refuse(obj, f"a {type(obj).__name__} holds a thread, process, lock or connection")


def _owner_of(cls: type) -> str:
    module = str(cls.__module__)
    return _owner(getattr(sys.modules.get(module), "__file__", None) or "", module)


def _is_library_class(cls: type) -> bool:
    """Whether it is from an installed package other than PyTorch and Lightning."""
    return _owner_of(cls) == "library" and not cls.__module__.startswith("torch.")


def _is_own_class(cls: type) -> bool:
    return _owner_of(cls) == "user" and cls.__module__.partition(".")[0] not in sys.stdlib_module_names


def _refuse(obj: Any, reason: str) -> _Change:
    return _Change(_write_rebuilt, obj, _Unsendable(reason))


def _reduce(obj: Any) -> Optional[tuple]:
    with suppress(Exception):
        if isinstance(reduced := _reduce_count(obj) or obj.__reduce_ex__(5), tuple):
            return reduced
    return None


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.ravel("K").view(np.uint8)) if array.nbytes else 0  # type: ignore[arg-type]


def _is_plain_memory(tensor: Tensor) -> bool:
    with suppress(Exception):
        is_dense = tensor.is_cpu and not tensor.is_nested and not tensor.is_quantized and bool(tensor.data_ptr())
        return is_dense and tensor.numel() > 0 and tensor.untyped_storage().nbytes() > 0
    return False


def _checksum_of_tensor(tensor: Tensor) -> int:
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    if span > tensor.numel():  # a few elements of a large storage
        tensor, span = tensor.detach().contiguous(), tensor.numel()
    # `Tensor.numpy` would keep the storage from ever being resized
    return zlib.crc32((ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr()))


class _Digest(pickle.Pickler):
    def __init__(self, known: Mapping[int, int]) -> None:
        self.value, self._known = 0, known
        super().__init__(self, protocol=5, buffer_callback=self._add_buffer)

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(data, self.value)

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> None:
        if not buffer.raw().readonly:  # such as a table that is mapped from a file
            self.write(buffer.raw())

    def persistent_id(self, obj: Any) -> Optional[int]:
        if issubclass(type(obj), (type, types.FunctionType, types.ModuleType, types.CodeType)):
            return id(obj)
        if type(obj) is Tensor and _is_plain_memory(obj) and id(obj) not in self._known:
            return _checksum_of_tensor(obj)
        return self._known.get(id(obj))


def _digest(obj: Any, known: Mapping[int, int]) -> Optional[int]:
    digest = _Digest(known)
    with suppress(Exception):
        digest.dump(obj)
        return digest.value
    return None


def _data_of(tensor: Tensor) -> Tensor:
    """The tensor under another identity, so that it is sent as data, and neither as a reference nor as a view."""
    with torch.inference_mode(tensor.is_inference()):
        data = tensor.detach().requires_grad_(tensor.requires_grad and tensor.is_leaf)
    data._is_data = True
    return data


def _write_tail(target: list, contents: tuple) -> None:
    list.__setitem__(target, slice(contents[0], None), contents[1])


def _write_items(target: Any, contents: tuple) -> None:
    base, items = contents
    base.clear(target)
    (base.update if base is set else base.extend)(target, items)


def _write_entries(target: dict, contents: tuple) -> None:
    base, keys, values = contents
    base.clear(target)
    for key, value in zip(keys, values):
        base.__setitem__(target, key, value)


def _write_tensor(target: Tensor, data: Tensor) -> None:
    if target.is_meta or target.layout != data.layout:
        torch._C._swap_tensor_impl(target, data.detach().requires_grad_(data.requires_grad))
        return
    with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(target.is_inference()):
        if target.is_leaf:
            target.requires_grad = False  # or it could not take integers
        target.data = data.data
        if target.is_leaf:
            target.requires_grad = data.requires_grad


def _copy_to_tensor(target: Tensor, data: Tensor) -> None:
    """Its views see the change too."""
    if 0 in target.stride():
        _write_tensor(target, data)
        return
    with torch.inference_mode(target.is_inference()):
        target.detach().copy_(data.detach())
        if target.is_leaf:
            target.requires_grad_(data.requires_grad)


def _write_array(target: np.ndarray, data: np.ndarray) -> None:
    np.asarray(target)[...] = data


def _write_rebuilt(target: Any, reduced: tuple) -> None:
    attributes = dict(vars(copy._reconstruct(None, None, *reduced)))  # type: ignore[attr-defined]
    vars(target).clear()
    vars(target).update(attributes)


def _write_slice(target: Any, items: Any) -> None:
    target[:] = items
