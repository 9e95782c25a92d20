"""Replaces the tensors inside any object, and leaves the object what it is."""

import io
import pickle
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Optional

import torch

_PLAIN = frozenset((type(None), bool, int, float, str, bytes, list, tuple, dict))
# What is never copied, or looked into
_WHOLE = (type, types.FunctionType, types.ModuleType, torch.Tensor, pickle.PickleBuffer)


class _TakenApart:
    """The parts of ``obj`` that ``select`` picks, and a way to build it anew around others.

    It sees what ``pickle`` would see. An inner object without such a part is not copied, and need not be picklable.

    """

    def __init__(self, obj: Any, select: Callable[[Any], bool]) -> None:
        self._obj, self._outline = obj, io.BytesIO()
        outliner = _Outliner(self._outline, select)
        outliner.dump(obj)
        self._kept = outliner.kept
        self.parts = list(outliner.parts.values())

    def rebuild(self, parts: list[Any]) -> Any:
        if not parts:
            return self._obj
        loader = _Rebuilder(io.BytesIO(self._outline.getvalue()))
        loader.objects = {**self._kept, **dict(zip(map(id, self.parts), parts))}
        return loader.load()


class _Outliner(pickle.Pickler):
    def __init__(self, file: io.BytesIO, select: Callable[[Any], bool]) -> None:
        super().__init__(file, protocol=5)
        self._select = select
        self.parts: dict[int, Any] = {}
        self.kept: dict[int, Any] = {}

    def persistent_id(self, obj: Any) -> Optional[int]:
        if type(obj) in _PLAIN:
            return None
        if self._select(obj):
            self.parts[id(obj)] = obj
        elif id(obj) in self.kept or issubclass(type(obj), _WHOLE) or not self._looks_into(obj):
            self.kept[id(obj)] = obj
        else:
            return None
        return id(obj)

    def _looks_into(self, obj: Any) -> bool:
        search = _Search(io.BytesIO(), self._select)
        search.dump(obj)
        return bool(search.parts)


class _Search(_Outliner):
    def _looks_into(self, obj: Any) -> bool:
        return True

    def reducer_override(self, obj: Any) -> Any:
        with suppress(Exception):  # for one such as a lock, beside which there may still be parts
            if isinstance(reduced := obj.__reduce_ex__(5), tuple):
                return reduced
        return tuple, ()


class _Rebuilder(pickle.Unpickler):
    objects: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.objects[key]
