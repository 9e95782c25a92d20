"""Finds what a worker has changed in objects that it got through ``fork``.

It looks inside the roots, modules, containers and plain objects. An object that is native or pickles itself counts as
a whole. One that is live is left alone: it holds a connection, or is a library's and reaches a lock or a connection.

"""

import copyreg
import dataclasses
import datetime
import decimal
import functools
import gc
import io
import logging
import pathlib
import queue
import re
import struct
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from itertools import chain, compress, count, islice, repeat
from operator import eq, is_
from typing import Any, NamedTuple

import numpy as np
import torch
from fsspec import AbstractFileSystem
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from lightning.fabric.strategies.launchers.supervised import watches
from lightning.fabric.strategies.launchers.supervised.board import _tick
from lightning.fabric.strategies.launchers.supervised.pickling import _is_resource
from lightning.fabric.strategies.launchers.supervised.watches import _Change, _is_library_class, _is_own_class, _Watch
from lightning.fabric.utilities.generator_states import _is_generator

_ATOMS = (
    *(type(None), int, float, complex, str, bytes, range, type, Enum, re.Pattern, pathlib.PurePath, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta, np.number, np.bool_, np.character),
    *(np.datetime64, np.dtype, torch.dtype, torch.device),
)
_CONSTANTS = (*weakref.ProxyTypes, weakref.ref, types.ModuleType, logging.Logger, logging.Handler, AbstractFileSystem)
_FUNCTIONS = (types.FunctionType, types.MethodType, types.BuiltinMethodType, functools.partial)
_CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque, tuple, frozenset)
_IN_MEMORY = (io.StringIO, io.BytesIO, queue.Queue, queue.SimpleQueue, threading.Event)
# They pickle themselves, yet are no more than their attributes
_OPEN = (Module, Optimizer, types.SimpleNamespace, weakref.WeakSet, queue.Queue, threading.Event, *_CONTAINERS, *_ATOMS)
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__")
_REACH = 2000  # objects, within which a library's object is searched for a lock or a connection
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Semaphore, threading.local)
_MODULE_TABLES = frozenset(vars(Module()))  # a module's weights, submodules and hooks
_FEW_TYPES = 3  # up to which a pass in C for each is faster than one in Python
_BATCH = 512  # objects to a watch: a change in one has the others of its watch compared one by one
_assigned: set[tuple[int, str]] = set()  # parameters, by their module's `id` and their name


class _Place(NamedTuple):
    """An attribute of a root, or of a submodule of a root."""

    root: int
    holder: int  # its number among the known objects
    attribute: str


def _is_connection(obj: Any) -> bool:
    return _is_resource(obj) and not issubclass(type(obj), (io.IOBase, *_IN_MEMORY, *_LOCKS))


def _ignores_nothing(holder: Any, attribute: str) -> bool:
    return False


class _Snapshot:
    """Numbers the objects that can be reached from some roots, and notes their state. Made before the fork.

    Args:
        roots: The objects whose changes are wanted, each with all that it holds.
        constants: Objects that the roots may refer to, and that are not looked into.
        ignores: Tells the attributes of a root that are not looked into.
        is_connection: Tells the attributes that make an object a client, which is not looked into.

    """

    def __init__(
        self,
        roots: Iterable[Any],
        constants: Iterable[Any] = (),
        ignores: Callable[[Any, str], bool] = _ignores_nothing,
        is_connection: Callable[[Any], bool] = _is_connection,
    ) -> None:
        self.roots, self.constants = list(roots), list(constants)
        self._ignores, self._is_connection = ignores, is_connection
        self.objects: list[Any] = []
        self.known: dict[int, int] = {}  # each object's number, by its `id`
        self._watches: list[tuple[_Place, _Watch]] = []
        self._parameters: list[tuple[Module, dict]] = []

        self._add([*self.roots, *self.constants])
        holders = [
            (index, holder)
            for index, root in enumerate(self.roots)
            for holder in (root, *(self._add(list(root.modules())) if isinstance(root, Module) else ()))
        ]
        modules = [(index, holder) for index, holder in holders if isinstance(holder, Module)]
        for index, module in modules:  # first, so that weights belong to their module whatever else holds them
            place = _Place(index, self.known[id(module)], "_parameters")
            for cls, weights in _by_type(self._add([item for item in module._parameters.values() if item is not None])):
                self._keep(place, self._watches_for(cls, weights, are_weights=True))
            self._walk(place, [value for name, value in vars(module).items() if name in _MODULE_TABLES])
            self._parameters.append((module, dict(module._parameters)))
        for index, holder in holders:
            place = _Place(index, self.known[id(holder)], "")
            attributes = dict(getattr(holder, "__dict__", {}))
            if holder is self.roots[index]:
                attributes = {**_class_containers(type(holder)), **attributes}
            for name, value in attributes.items():
                if ignores(holder, name):
                    self._add([value])
                elif id(value) not in self.known and not _is_atom(type(value)):
                    self._walk(place._replace(attribute=name), [value])
            self._keep(place, _python_watches(type(holder), [holder]))
        self._mark()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "known": None}

    def mark(self, again: bool = False) -> None:
        """Notes the present state in a copy of the snapshot, or ``again`` in the original."""
        if again or self.known is None:
            self.known = dict(zip(map(id, self.objects), count()))
            for _, watch in self._watches:
                watch.before = None
            self._mark()

    def forget(self) -> None:
        """Lets go of the old state, which only the workers need."""
        self._watches.clear()

    def changes(self) -> tuple[dict[_Place, list[_Change]], dict[int, int]]:
        """What has changed, and the numbers of the objects that can stay the same ones in the main process."""
        known, replaced = self.known, set()  # type: ignore[var-annotated]
        while True:
            found = [(place, change) for place, watch in self._watches for change in _ask(watch, known, replaced)]
            further = {id(change.target) for _, change in found if change.write is None}
            if not (further := further - replaced):
                break
            # These can't be changed in place, which in turn changes whatever refers to them
            known = known if replaced else dict(known)
            replaced |= further
            for key in further:
                del known[key]

        changes = defaultdict(list)
        for place, change in found:
            if id(change.target) in replaced:
                continue
            if not place.attribute and change.write in (watches._Attributes._write, watches._Slots._write):
                place = place._replace(attribute=change.contents[0]) if self._holds(place, change) else place
            if not self._ignores(self.objects[place.holder], place.attribute):
                changes[place].append(change)
        return changes, known

    def moved_parameters(self) -> list[tuple[Parameter, Parameter]]:
        """Pairs each original parameter with the one that a call of ``Module.to`` has put in its place."""
        pairs: dict[int, tuple[Parameter, Parameter]] = {}
        taken = {id(item) for root in self.roots if isinstance(root, Module) for item in root.parameters()}
        taken &= self.known.keys()
        for module, before in self._parameters:
            for name, old in before.items():
                new: Any = None if (id(module), name) in _assigned else dict(module._parameters).get(name)
                if type(old) is type(new) is Parameter and old.is_cpu and taken.isdisjoint((id(old), id(new))):
                    pairs[id(old)] = (old, new)
                    taken |= {id(old), id(new)}
        return [pair for pair in pairs.values() if id(pair[1]) not in self.known]

    def shared_memory(self) -> list[Any]:
        """The tensors and arrays that have stayed where they are in the main process."""
        tensors = (each for _, watch in self._watches if type(watch) is watches._Tensors for each in watch.unmoved())
        arrays = (each for _, watch in self._watches if type(watch) is watches._Arrays for each in watch.objects)
        return [*tensors, *arrays]

    def _holds(self, place: _Place, change: _Change) -> bool:
        return change.target is self.objects[place.holder]

    def _mark(self) -> None:
        for _, watch in self._watches:
            with suppress(Exception):  # it is then reported as unreadable
                watch.mark(self.known)

    def _add(self, objects: list[Any]) -> list[Any]:
        """Numbers those that have no number yet, and returns them."""
        first = len(self.objects)
        numbers = list(map(self.known.setdefault, map(id, objects), count(first)))
        if len(self.known) - first < len(objects):
            objects = list(compress(objects, map(eq, numbers, count(first))))
            self.known.update(zip(map(id, objects), count(first)))
        self.objects += objects
        return objects

    def _keep(self, place: _Place, found: list[_Watch]) -> None:
        self._watches += [(place, watch) for watch in found]
        self._walk(place, [child for watch in found for part in watch.children() for child in part])

    def _walk(self, place: _Place, level: list[Any]) -> None:
        pending = [level]
        while pending:
            for cls, objects in _by_type(pending.pop()):
                for start in range(0, len(objects), _BATCH):
                    batch = objects[start : start + _BATCH]
                    is_constant = cls is tuple and not _by_type(list(chain.from_iterable(batch)))
                    if is_constant or not (batch := self._add(batch)):
                        continue
                    try:
                        found = self._watches_for(cls, batch)
                        pending += [part for watch in found for part in watch.children()]
                    except Exception:  # a proxy, whose state is somewhere else
                        found = []
                    self._watches += [(place, watch) for watch in found]
                    if not found:
                        self.constants += batch
                    if cls in _FUNCTIONS:
                        pending.append([part for function in batch for part in _bound_to(function)])
                    elif found and cls not in _CONTAINERS and _is_own_class(cls):
                        pending.append(list(_class_containers(cls).values()))

    def _watches_for(self, cls: type, objects: list[Any], are_weights: bool = False) -> list[_Watch]:
        if cls in _CONTAINERS:
            return [
                _container_watch(cls, objects),
                *([watches._Attributes(objects, None)] if cls.__dictoffset__ else []),
            ]
        if cls is types.CellType:
            return [watches._Slots(objects, ["cell_contents"])]
        if cls is types.FunctionType:
            return [watches._Attributes(objects, None)]
        if cls is functools.partial:
            return [watches._Whole(objects, False)]
        if issubclass(cls, threading.local):
            return [watches._ThreadAttributes(objects, None)]
        if issubclass(cls, (*_CONSTANTS, *_FUNCTIONS)) or (
            _is_resource(objects[0]) and not issubclass(cls, _IN_MEMORY)
        ):
            return []
        if issubclass(cls, Tensor):
            return [watches._Tensors(objects, are_weights), *_python_watches(cls, objects)]
        if issubclass(cls, (np.ndarray, np.void, memoryview)):
            return [watches._Arrays(objects, None), *_python_watches(cls, objects)]
        if _is_generator(cls):
            return [watches._Generators(objects, None)]
        if not issubclass(cls, (Module, *_IN_MEMORY)) and self._are_live(cls, objects):
            return [watches._Live(objects, None)]
        if issubclass(cls, _OPEN) or not (_is_native(cls) or _pickles_itself(cls)) or dataclasses.is_dataclass(cls):
            return _python_watches(cls, objects)
        return [watches._Whole(objects, not _is_native(cls) and not _slots_of(cls) and not hasattr(cls, "__del__"))]

    def _are_live(self, cls: type, objects: list[Any]) -> bool:
        if _is_library_class(cls) and not issubclass(cls, (Optimizer, *_CONTAINERS)):
            return self._reaches_resource(objects[0])
        values: Any = chain.from_iterable(map(dict.values, map(vars, objects))) if cls.__dictoffset__ else ()  # type: ignore[arg-type]
        return any(self._is_connection(group[0]) for _, group in _by_type(list(values)))

    def _reaches_resource(self, obj: Any) -> bool:
        """Through containers and the objects of libraries."""
        found, seen = [obj], {id(obj)}
        for each in islice(found, _REACH):
            for part in gc.get_referents(each)[:_REACH]:
                cls = type(part)
                if id(part) in seen or _is_atom(cls) or issubclass(cls, (*_CONSTANTS, Module)) or _is_generator(cls):
                    continue
                if _is_resource(part) and not issubclass(cls, io.IOBase):
                    return True
                seen.add(id(part))
                found += [part] if issubclass(cls, _CONTAINERS) or _is_library_class(cls) else []
        return False


def _ask(watch: _Watch, known: dict[int, int], replaced: set[int]) -> list[_Change]:
    _tick()
    try:
        return list(watch.changes(known, replaced))
    except Exception as error:
        return [watches._refuse(watch.objects[0], f"it could not be read: {error!r}")]


def _by_type(objects: list[Any]) -> list[tuple[type, list[Any]]]:
    """Leaves out those that can't change."""
    classes = set(map(type, objects))
    changing = [cls for cls in classes if not _is_atom(cls)]
    if len(changing) > _FEW_TYPES:
        groups = defaultdict(list)
        for obj in objects:
            groups[type(obj)].append(obj)
        return [(cls, groups[cls]) for cls in changing]
    if len(classes) == 1:
        return [(cls, objects) for cls in changing]
    return [(cls, list(compress(objects, map(is_, map(type, objects), repeat(cls))))) for cls in changing]


def _class_containers(cls: type) -> dict[str, Any]:
    """Such as ``losses = []`` in the body of a class, which hooks fill through ``self``."""
    return {
        name: value
        for owner in reversed(cls.__mro__)
        for name, value in vars(owner).items()
        if issubclass(type(value), (*_CONTAINERS, Tensor, np.ndarray)) and not name.startswith("_")
    }


def _bound_to(function: Any) -> list[Any]:
    if type(function) is types.FunctionType:
        return [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if type(function) is functools.partial:
        return [function.func, function.args, function.keywords]
    return [function.__self__, getattr(function, "__func__", None)]


def _container_watch(base: type, objects: list[Any]) -> _Watch:
    return (watches._Entries if issubclass(base, dict) else watches._Items)(objects, base)


def _base_of(cls: type) -> type:
    return next((base for base in _CONTAINERS if issubclass(cls, base)), object)


def _slots_of(cls: type) -> list[str]:
    return copyreg._slotnames(cls)  # type: ignore[attr-defined]


def _python_watches(cls: type, objects: list[Any]) -> list[_Watch]:
    found: list[_Watch] = [watches._Class(objects, cls)]
    if (base := _base_of(cls)) is not object:
        found.append(_container_watch(base, objects))
    if cls.__dictoffset__:
        found.append(watches._Attributes(objects, None))
    if names := _slots_of(cls):
        found.append(watches._Slots(objects, names))
    return found


def _is_native(cls: type) -> bool:
    """Whether its instances are larger than what Python can see of them."""
    base = _base_of(cls)
    pointers = len(_slots_of(cls)) + (cls.__dictoffset__ != base.__dictoffset__ and cls.__dictoffset__ != -1)
    pointers += cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__
    return cls.__basicsize__ > base.__basicsize__ + pointers * struct.calcsize("P")


def _pickles_itself(cls: type) -> bool:
    return any(getattr(cls, name, None) is not getattr(object, name, None) for name in _PICKLING)


def _is_atom(cls: type) -> bool:
    """A script's subclass of ``str`` or ``int`` can have attributes."""
    return issubclass(cls, _ATOMS) and not (
        cls.__dictoffset__ and cls.__base__ in (int, float, str, bytes) and not issubclass(cls, Enum)
    )


def _note_assignment(module: Module, name: str, _: Parameter) -> None:
    """A hook for all modules. ``Module.to`` puts new parameters in place without it."""
    _assigned.add((id(module), name))
