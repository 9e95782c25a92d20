"""Lets an object go from rank to rank although its class was made in a function."""

import functools
import io
import pickle
from typing import Any

from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.pickling import _CodePickler
from lightning.fabric.utilities.tensor_pickler import _DevicePickler, _is_local_code


class _Portable:
    """Any pickler can send this, and it is loaded as ``obj``: with tensors on the CPU, or on the reader's device."""

    def __init__(self, obj: Any, keeps_device: bool = False) -> None:
        self._obj, self._pickler = obj, _DeviceRankPickler if keeps_device else _RankPickler

    def __reduce__(self) -> tuple:
        data, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
        self._pickler(data, protocol=5, buffer_callback=buffers.append).dump(self._obj)
        return _load, (data.getvalue(), buffers)  # so tensors are not copied once more

    def arrive_here(self) -> Any:
        """What a reader would load, without a copy of the tensors that are on the CPU."""
        data, buffers = self.__reduce__()[1]
        return _load(data, [buffer.raw() for buffer in buffers])


class _RankPickler(_CodePickler):
    def reducer_override(self, obj: Any) -> Any:
        if issubclass(type(obj), type) and _is_local_code(obj):
            name = (obj.__module__, obj.__qualname__)
            if obj in (namesakes := _classes_at_launch(*name)):  # the reader has it too, and `isinstance` should hold
                return _class_at_launch, (*name, namesakes.index(obj))
        return super().reducer_override(obj)


class _DeviceRankPickler(_RankPickler, _DevicePickler):
    pass


@functools.cache
def _classes_at_launch(module: str, name: str) -> list[type]:
    classes = getattr(_current.launch, "classes", ())
    return [cls for cls in classes if cls.__qualname__ == name and cls.__module__ == module]


def _class_at_launch(module: str, name: str, index: int) -> type:
    return _classes_at_launch(module, name)[index]


def _load(data: bytes, buffers: list) -> Any:
    return pickle.loads(data, buffers=buffers)  # noqa: S301
