"""Copies a job for the second rank of a process, including what ``copy.deepcopy`` refuses or shares."""

import copy
import io
import pickle
import types
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Optional

import numpy as np
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from lightning.fabric.strategies.launchers.supervised.pickling import (
    _is_resource,
    _loads,
    _Pickled,
    _reduce_attributes,
    _reduce_function,
    _reduce_link,
)


def _copy_for_thread(obj: Any, shared: Iterable[Any], tensors: dict[int, Any]) -> Any:
    """A deep copy, closures included, in which ``shared`` and whatever can't be copied are the originals.

    ``tensors`` holds the copies of tensors by the original's ``id``, from one call to the next.

    """
    data = io.BytesIO()
    copier = _Copier(data, shared, tensors)
    copier.dump(obj)
    return _loads(_Pickled(data.getvalue(), []), copier.kept)


class _Copier(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Iterable[Any], tensors: dict[int, Any]) -> None:
        super().__init__(file, protocol=5)
        self.kept = list(shared)
        self._indices = {id(item): index for index, item in enumerate(self.kept)}
        self._tensor_memo = tensors

    def persistent_id(self, obj: Any) -> Optional[int]:
        cls = type(obj)
        if id(obj) not in self._indices and (
            issubclass(cls, type) or cls is object or (cls is types.FunctionType and not obj.__closure__)
        ):
            self._keep(obj)
        return self._indices.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if issubclass(cls, (Tensor, np.ndarray)):
            return _unchanged, (self._keep(self._copy_array(obj)),)
        if cls is types.FunctionType:
            return _reduce_function(obj, self._keep(obj.__globals__))
        if cls is types.MethodType:
            return types.MethodType, (obj.__func__, obj.__self__)
        if issubclass(cls, Optimizer):  # its `__getstate__` drops a subclass's attributes
            return _reduce_attributes(obj, vars(obj))
        if reduced := _reduce_link(obj):
            return reduced
        if not _is_resource(obj):
            with suppress(Exception):
                reduced = obj.__reduce_ex__(5)
                return (_unchanged, (self._keep(obj),)) if isinstance(reduced, str) else reduced
            with suppress(Exception):
                return _unchanged, (self._keep(obj.__deepcopy__({})),)
            if hasattr(obj, "__dict__") and not hasattr(cls, "__del__"):
                with suppress(TypeError):
                    object.__new__(cls)  # fails if part of the object is native
                    return _reduce_attributes(obj, vars(obj))
        return _unchanged, (self._keep(obj),)

    def _keep(self, obj: Any) -> Any:
        if id(obj) not in self._indices:
            self._indices[id(obj)] = len(self.kept)
            self.kept.append(obj)
        return obj

    def _copy_array(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array if isinstance(array, np.memmap) or not array.flags.writeable else array.copy("K")
        with suppress(Exception):  # not every kind of tensor can tell
            if array.is_shared():  # on purpose, so that all ranks see it
                if not isinstance(array, Parameter):
                    return array
                # A move to the device changes a parameter in place
                return self._tensor_memo.setdefault(id(array), Parameter(array.data, array.requires_grad))
        return copy.deepcopy(array, self._tensor_memo) if array.is_leaf else array.detach().clone()


def _unchanged(obj: Any) -> Any:
    return obj
