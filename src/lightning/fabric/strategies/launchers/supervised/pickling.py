"""Pickles objects that ``pickle`` refuses, relying on the other side being a fork of this process."""

import ast
import functools
import io
import itertools
import marshal
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Optional

import cloudpickle  # type: ignore[import-untyped]
import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning.fabric.strategies.launchers.supervised.board import _tick
from lightning.fabric.utilities.tensor_pickler import _is_local_code, _TensorPickler

_RESOURCE_MODULES = (
    "_thread",
    "threading",
    "queue",
    "concurrent",
    "multiprocessing",
    "socket",
    "subprocess",
    "sqlite3",
)
# The classes that this process has sent or received by value
_whole_classes: weakref.WeakSet = weakref.WeakSet()


def _is_resource(obj: Any) -> bool:
    """Whether ``obj`` is a lock, thread, queue, file or the like, of which a copy would be useless."""
    return issubclass(type(obj), io.IOBase) or any(
        str(cls.__module__).partition(".")[0] in _RESOURCE_MODULES for cls in type(obj).__mro__
    )


class _Classes(list):
    """With their numbers, which count down from -1. To work those out, a fork would copy every page with a class."""

    def __init__(self, classes: Iterable[type]) -> None:
        super().__init__(classes)
        self.numbers = dict(zip(map(id, self), itertools.count(-1, -1)))


def _all_classes() -> _Classes:
    """Every class that exists. A fork has the same ones, including those that can't be imported by name."""
    found: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        cls = pending.pop()
        if id(cls) not in found:
            found[id(cls)] = cls
            pending += type.__subclasses__(cls)
    return _Classes(found.values())


class _Pickled(NamedTuple):
    data: bytes
    buffers: list


def _dumps(obj: Any, known: Sequence[Any]) -> _Pickled:
    """Pickles ``obj`` with its tensors on the CPU.

    Args:
        obj: What to send.
        known: Objects that the reader has too, in the same order. They are sent as their index.

    """
    data, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
    indices = {id(item): index for index, item in enumerate(known)}
    _Sender(data, buffers, indices).dump(obj)
    return _Pickled(data.getvalue(), buffers)


def _loads(pickled: _Pickled, known: Sequence[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return known[index]

    return Unpickler(io.BytesIO(pickled.data), buffers=pickled.buffers).load()


def _trial_copy(obj: Any, known: Sequence[Any]) -> Any:
    """Raises what sending and loading ``obj`` would, without reading any tensor."""
    table = list(known)
    indices = {id(item): index for index, item in enumerate(known)}

    class Trial(_Sender):
        def persistent_id(self, item: Any) -> Optional[int]:
            if id(item) not in indices and issubclass(type(item), Tensor):
                indices[id(item)] = len(table)
                table.append(item)
            return indices.get(id(item))

    data, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
    Trial(data, buffers, indices).dump(obj)
    return _loads(_Pickled(data.getvalue(), buffers), table)


class _CodePickler(cloudpickle.Pickler, _TensorPickler):
    """Sends by value only the classes and functions that can't be imported, since the reader runs the same script."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.MethodType or issubclass(type(obj), io.IOBase):  # cloudpickle would copy a file's text
            return obj.__reduce_ex__(5)
        if type(obj) is types.CodeType:
            return marshal.loads, (marshal.dumps(obj),)
        if not _is_local_code(obj):
            return _reduce_link(obj) or _reduce_count(obj) or super(cloudpickle.Pickler, self).reducer_override(obj)
        if type(obj) is types.FunctionType:
            module = obj.__globals__.get("__name__", "")
            if getattr(sys.modules.get(module), "__dict__", None) is obj.__globals__:
                return _reduce_function(obj, _Reduced(_globals_of, (module,)))
            return super().reducer_override(obj)
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        _whole_classes.add(obj)
        return (*reduced[:5], functools.partial(_fill_class, reduced[5]))


def _fill_class(fill: Callable, cls: type, state: Any) -> None:
    """A class that is here already keeps its methods, whose closures hold the real objects."""
    if cls not in _whole_classes:
        fill(cls, state)
        _whole_classes.add(cls)


class _Sender(_CodePickler):
    def __init__(self, file: io.BytesIO, buffers: list, indices: dict[int, int]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self._indices = indices

    def persistent_id(self, obj: Any) -> Optional[int]:
        return self._indices.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        _tick()
        if type(obj) is torch.device and obj.type in ("xla", "tpu"):  # using it would start the reader's runtime
            return torch.device, ("cpu",)
        if issubclass(type(obj), Optimizer):  # its `__getstate__` drops a subclass's attributes
            return _reduce_attributes(obj, {name: value for name, value in vars(obj).items() if name != "step"})
        return super().reducer_override(obj)


class _Reduced:
    """Is loaded as ``function(*args)``."""

    def __init__(self, function: Any, args: tuple) -> None:
        self._reduced = (function, args)

    def __reduce__(self) -> tuple:
        return self._reduced


def _reduce_link(obj: Any) -> Optional[tuple]:
    """Reduces a closure's cell or a weak reference, so that the new one leads to the new object."""
    if type(obj) is types.CellType:
        with suppress(ValueError):
            return types.CellType, (), (obj.cell_contents,), None, None, _fill_cell
        return types.CellType, ()
    if type(obj) is weakref.ref and obj() is not None:
        return weakref.ref, (obj(),)
    return None


def _reduce_count(obj: Any) -> Optional[tuple]:
    """From Python 3.14 on, only its ``repr`` shows where an ``itertools.count`` stands."""
    if type(obj) is itertools.count:
        with suppress(ValueError):
            return itertools.count, ast.literal_eval(repr(obj).removeprefix("count")[:-1] + ",)")
    return None


def _reduce_function(function: Any, namespace: Any) -> tuple:
    args = (function.__code__, namespace, function.__name__, function.__defaults__, function.__closure__)
    names = ("__kwdefaults__", "__qualname__", "__module__", "__doc__")
    attributes = {**vars(function), **{name: getattr(function, name) for name in names}}
    return types.FunctionType, args, (None, attributes)


def _reduce_attributes(obj: Any, attributes: dict[str, Any]) -> tuple:
    return _new, (type(obj),), attributes, None, None, _set_attributes


def _new(cls: type) -> Any:
    return object.__new__(cls)


def _set_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    vars(obj).update(attributes)


def _fill_cell(cell: Any, contents: tuple) -> None:
    (cell.cell_contents,) = contents


def _globals_of(module: str) -> dict[str, Any]:
    return vars(sys.modules[module])
