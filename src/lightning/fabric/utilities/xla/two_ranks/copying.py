"""Copies a job for the second rank of a process, including what ``copy.deepcopy`` refuses or shares."""

import copy
import io
import pickle
import types
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.utils.parametrize import is_parametrized
from torch.optim import Optimizer

from lightning.fabric.strategies.launchers.supervised.pickling import (
    _is_resource,
    _reduce_attributes,
    _reduce_function,
    _reduce_link,
    _Reduced,
)

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def _copy_for_thread(obj: Any, shared: Iterable[Any], tensors: dict[int, Any]) -> Any:
    """A deep copy, closures included, in which ``shared`` and whatever can't be copied are the originals.

    ``tensors`` holds the copies of tensors by the original's ``id``, from one call to the next.

    """
    data = io.BytesIO()
    copier = _Copier(data, shared, tensors)
    copier.dump(obj)
    data.seek(0)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return copier.kept.__getitem__  # the only name in the pickle is `_kept`

    return Unpickler(data).load()


class _Copier(pickle.Pickler):
    """It has no ``persistent_id``, so that plain data is copied without a call into Python for each item."""

    def __init__(self, file: io.BytesIO, shared: Iterable[Any], tensors: dict[int, Any]) -> None:
        super().__init__(file, protocol=5)
        self.kept = list(shared)
        self._shared = set(map(id, self.kept))
        self._tensor_memo = tensors

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if obj is _kept:
            return NotImplemented
        if id(obj) in self._shared or issubclass(cls, type) or cls is object:
            return self._keep(obj)
        if issubclass(cls, Tensor) and (hooks := {name: its for name in _HOOKS if (its := getattr(obj, name))}):
            return *self._keep(self._copy_array(obj)), hooks, None, None, _add_hooks
        if issubclass(cls, Tensor) or (issubclass(cls, np.ndarray) and not obj.dtype.hasobject):
            return self._keep(self._copy_array(obj))
        if cls is types.FunctionType:
            return _reduce_function(obj, _Reduced(*self._keep(obj.__globals__))) if _has_state(obj) else self._keep(obj)
        if cls is types.MethodType:
            return types.MethodType, (obj.__func__, obj.__self__)
        # Their own `__getstate__` drops a subclass's attributes, or refuses
        if issubclass(cls, Optimizer) or (issubclass(cls, Module) and is_parametrized(obj)):
            return _reduce_attributes(obj, vars(obj))
        if reduced := _reduce_link(obj):
            return reduced
        if not _is_resource(obj):
            with suppress(Exception):
                reduced = obj.__reduce_ex__(5)
                return self._keep(obj) if isinstance(reduced, str) else reduced
            with suppress(Exception):
                return self._keep(obj.__deepcopy__({}))
            if hasattr(obj, "__dict__") and not hasattr(cls, "__del__"):
                with suppress(TypeError):
                    object.__new__(cls)  # fails if part of the object is native
                    return _reduce_attributes(obj, vars(obj))
        return self._keep(obj)

    def _keep(self, obj: Any) -> tuple[Any, tuple]:
        self.kept.append(obj)
        return _kept, (len(self.kept) - 1,)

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


def _add_hooks(tensor: Tensor, hooks: dict[str, Any]) -> None:
    """A deep copy of a tensor has none."""
    for name, its in hooks.items():
        if tensor.requires_grad and not getattr(tensor, name):
            setattr(tensor, name, its)


def _kept(index: int) -> Any:
    """Stands in the pickle for the look-up of an object that is not pickled."""


def _has_state(function: Any) -> bool:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if function.__closure__ or (defaults and "<" in function.__qualname__):
        return True
    # A library's function may compare a default of any other kind with a global
    return any(isinstance(default, (list, dict, set, deque, Tensor, np.ndarray, Module)) for default in defaults)
