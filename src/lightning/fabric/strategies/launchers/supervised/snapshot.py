"""Finds what a worker has changed in objects that it got through ``fork``, and repeats that in the main process."""

import logging
import types
import weakref
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
from fsspec import AbstractFileSystem
from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils.data import DataLoader, Dataset

from lightning.fabric.strategies.launchers.supervised.pickling import _is_resource

_ATOMS = (type(None), bool, int, float, complex, str, bytes, type, Enum)
_SEQUENCES = (list, set, deque)
_ARRAYS = (Tensor, np.ndarray)
_CONSTANTS = (
    *weakref.ProxyTypes,
    types.FunctionType,
    types.MethodType,
    types.ModuleType,
    logging.Logger,
    AbstractFileSystem,
    Dataset,
    DataLoader,
)
_MAX_ITEMS = 100_000  # the items of a larger container are not looked into
_MAX_CHECKSUM_BYTES = 2**24  # a larger tensor is watched through its version counter, and a larger array not at all


class _Change(NamedTuple):
    """New contents for ``target``: the items of a container, the data of an array, or attributes to set and delete."""

    target: Any
    contents: Any


class _Snapshot:
    """Lists the objects that can be reached from some roots. Made before the fork, so both sides have the same list.

    Args:
        roots: The objects whose changes are wanted, each with all that it holds.
        constants: Objects that the roots may refer to, and that are not looked into.

    """

    def __init__(self, roots: Iterable[Any], constants: Iterable[Any] = ()) -> None:
        self.roots = list(roots)
        self.constants = list(constants)
        self._watched: list[list[Any]] = []  # for each root
        self._marks: dict[int, Any] = {}
        seen = {id(obj) for obj in (*self.roots, *self.constants)}
        for root in self.roots:
            self._watched.append([root])
            pending = list(_children(root))
            while pending:
                obj = pending.pop()
                if issubclass(type(obj), _ATOMS) or id(obj) in seen:
                    continue
                seen.add(id(obj))
                if issubclass(type(obj), (tuple, frozenset)):
                    pending += obj
                elif _is_watchable(obj):
                    self._watched[-1].append(obj)
                    pending += _children(obj)
                else:
                    self.constants.append(obj)

    @property
    def objects(self) -> list[Any]:
        return [*self.constants, *(obj for watched in self._watched for obj in watched)]

    def mark(self) -> None:
        """Notes the present state, in the worker."""
        self._marks = {id(obj): _state_of(obj) for watched in self._watched for obj in watched}

    def changes(self, root_index: int) -> list[_Change]:
        """What has changed under one root since :meth:`mark`."""
        return [change for obj in self._watched[root_index] if (change := _change_of(obj, self._marks[id(obj)]))]

    def moved_parameters(self) -> list[tuple[Parameter, Parameter]]:
        """Pairs each original parameter with the one that a move to or from the device has put in its place."""
        pairs: dict[int, tuple[Parameter, Parameter]] = {}
        taken = set()
        for module in (obj for watched in self._watched for obj in watched if isinstance(obj, Module)):
            for name, old in self._marks.get(id(getattr(module, "_parameters", None)), {}).items():
                new: Any = module._parameters.get(name)
                if type(old) is type(new) is Parameter and old is not new and old.is_cpu and id(new) not in taken:
                    taken.add(id(pairs.setdefault(id(old), (old, new))[1]))
        return list(pairs.values())


def _apply_changes(changes: Iterable[_Change]) -> None:
    for target, contents in changes:
        if isinstance(target, Tensor):
            if not isinstance(target, Parameter) and (target.shape, target.dtype) == (contents.shape, contents.dtype):
                with torch.inference_mode(target.is_inference()):
                    target.detach().copy_(contents)
            else:
                target.data = contents.data
            if target.is_leaf and not target.is_inference():
                target.requires_grad_(contents.requires_grad)
        elif isinstance(target, np.ndarray):
            target[...] = contents
        elif isinstance(target, dict):
            target.clear()
            for key, value in contents.items():
                target[key] = value
        elif isinstance(target, _SEQUENCES):
            target.clear()
            (target.update if isinstance(target, set) else target.extend)(contents)
        else:
            attributes, deleted = contents
            object.__setattr__(target, "__class__", attributes.pop("__class__", type(target)))
            vars(target).update(attributes)
            for name in deleted:
                vars(target).pop(name, None)


def _is_watchable(obj: Any) -> bool:
    cls = type(obj)
    if issubclass(cls, (dict, *_SEQUENCES, *_ARRAYS, Module)):
        return True
    if issubclass(cls, _CONSTANTS) or _is_resource(obj) or type(getattr(obj, "__dict__", None)) is not dict:
        return False
    # The state of a client, pool or writer means nothing in another process
    return not any(map(_is_resource, vars(obj).values()))


def _children(obj: Any) -> Iterator[Any]:
    if isinstance(obj, (dict, *_SEQUENCES)):
        if len(obj) <= _MAX_ITEMS:
            yield from list(dict.values(obj) if isinstance(obj, dict) else obj)
    elif not isinstance(obj, _ARRAYS):
        yield from list(getattr(obj, "__dict__", {}).values())


def _state_of(obj: Any) -> Any:
    if isinstance(obj, _ARRAYS):
        return _array_state(obj)
    if isinstance(obj, dict):
        return dict(obj.items())
    if isinstance(obj, _SEQUENCES):
        return list(obj)
    return {**getattr(obj, "__dict__", {}), "__class__": type(obj)}


def _array_state(array: Any) -> tuple:
    version = checksum = None
    with suppress(Exception):  # not every kind of tensor has these
        if isinstance(array, Tensor) and not array.is_inference():
            # Holding the storage keeps its address from being used again
            version = (array._version, array.requires_grad, array.data_ptr(), array.untyped_storage())
        if not isinstance(array, Parameter) and array.nbytes <= _MAX_CHECKSUM_BYTES:
            data = array.detach().reshape(-1).view(torch.uint8).numpy() if isinstance(array, Tensor) else array
            checksum = zlib.crc32(data.tobytes())
    return version, checksum


def _change_of(obj: Any, before: Any) -> Optional[_Change]:
    now = _state_of(obj)
    if isinstance(obj, _ARRAYS):
        return None if now == before else _Change(obj, _data_of(obj) if isinstance(obj, Tensor) else obj.view())
    if isinstance(obj, _SEQUENCES):
        return None if list(map(id, now)) == list(map(id, before)) else _Change(obj, now)
    changed = {key: value for key, value in now.items() if key not in before or before[key] is not value}
    deleted = [key for key in before if key not in now]
    if not changed and not deleted:
        return None
    return _Change(obj, now if isinstance(obj, dict) else (changed, deleted))


def _data_of(tensor: Tensor) -> Tensor:
    """The tensor under another identity, so that it is sent as data and not as a reference."""
    return tensor.detach().requires_grad_(tensor.requires_grad and tensor.is_leaf)
