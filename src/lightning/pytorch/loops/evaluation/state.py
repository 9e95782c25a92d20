"""The state of a module and its callbacks before the steps: to find what those change, and to undo that."""

import operator
import random
from collections import deque
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.batchnorm import _NormBase
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric

from lightning.pytorch.callbacks import Callback
from lightning.pytorch.utilities.libraries import _is_framework_class, _is_installed, _package_of

_Path = tuple[Any, ...]  # the same on all ranks. It starts with a root's place and class.
_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device))
_DATA = (list, dict, tuple, set, deque, Tensor, np.ndarray, np.generic, *_ATOMS)
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
# What PyTorch and Lightning keep in each module for themselves
_INTERNAL = frozenset((*vars(Module()), "_trainer", "_fabric", "_current_fx_name", "_metric_attributes", "_device"))
_WIDEST = 10_000  # items of a container that is looked into
_LARGEST = 2**26  # bytes of an array that is watched
_MISSING = object()


class _Held(NamedTuple):
    """A container or an array, with a copy. ``owner`` is set where the container holds an object's attributes."""

    obj: Any
    copy: Any
    attribute: str  # the innermost that leads to it
    owner: Any = None
    in_metric: bool = False


class _State:
    """Goes through modules, callbacks, containers and the script's own objects, but not into datasets."""

    def __init__(self, roots: Iterable[Any], skipped: Iterable[Any]) -> None:
        self.tables: dict[_Path, _Held] = {}  # attributes
        self.containers: dict[_Path, _Held] = {}  # lists and dictionaries
        self.others: dict[_Path, _Held] = {}
        self.metrics: dict[_Path, Metric] = {}
        seen = set(map(id, skipped))
        waiting = deque((((index, type(root).__name__),), root, "", False) for index, root in enumerate(roots))
        while waiting:  # type: ignore[var-annotated]
            path, obj, attribute, in_metric = waiting.popleft()
            if id(obj) not in seen:
                seen.add(id(obj))
                waiting += self._hold(path, obj, attribute, in_metric)

    def _hold(self, path: _Path, obj: Any, attribute: str, in_metric: bool) -> Iterator[tuple]:
        """Yields the object's parts."""
        if isinstance(obj, (list, dict, tuple)):
            if not isinstance(obj, tuple):
                self.containers[path] = _Held(obj, _shallow_copy(obj), attribute, in_metric=in_metric)
            parts = dict.items(obj) if isinstance(obj, dict) else enumerate(obj)
            for key, part in parts if len(obj) <= _WIDEST else ():
                if type(part) not in _ATOMS and not (isinstance(obj, list) and in_metric):
                    yield (*path, key if type(key) in _ATOMS else repr(key)), part, attribute, in_metric
        elif (copy := _copy_of(obj)) is not None:
            self.others[path] = _Held(obj, copy, attribute, in_metric=in_metric)
        elif _is_looked_into(obj):
            in_metric = in_metric or isinstance(obj, Metric) or _package_of(type(obj)) == "torchmetrics"
            if isinstance(obj, Metric):
                self.metrics[path] = obj
            for place, table in _tables_of(obj).items():
                self.tables[(*path, place)] = _Held(table, dict(table), attribute, obj, in_metric)
                for name, part in list(table.items()):
                    if type(part) not in _ATOMS and _is_watched(obj, name) and not _is_constant(obj, place):
                        yield (*path, name), part, name, in_metric
            for name, part in _class_attributes(obj):
                yield (*path, name), part, name, in_metric

    def rebound(self) -> dict[_Path, Any]:
        """The attributes that have another value or none, each by its table's path and its name."""
        return {
            (*path, name): held.obj.get(name, _MISSING)
            for path, held in self.tables.items()
            if not held.in_metric and not _has_same_items(held.obj, held.copy)
            for name in {**held.copy, **held.obj}
            if held.obj.get(name, _MISSING) is not held.copy.get(name, _MISSING) and _is_watched(held.owner, name)
        }

    def changed_in_place(self) -> Optional[_Path]:
        """Of the first array, set or generator that has."""
        return next((path for path, held in self.others.items() if not held.in_metric and _differs(held)), None)

    @torch.no_grad()
    def restore(self) -> None:
        for held in self.tables.values():
            for name in {**held.copy, **held.obj}:
                if name not in held.copy and _is_watched(held.owner, name):
                    del held.obj[name]
                elif _is_watched(held.owner, name):
                    held.obj[name] = held.copy[name]
        for held in self.containers.values():
            if not _has_same_items(held.obj, held.copy):
                _refill(held.obj, held.copy)
        for held in filter(_differs, self.others.values()):
            _set_back(held.obj, held.copy)


def _name_of(path: _Path) -> str:
    (_, root), *rest = path
    parts = [part for part in rest if part not in ("__dict__", "_buffers", "_modules")]
    return root + "".join(f".{part}" if str(part).isidentifier() else f"[{part!r}]" for part in parts)


def _is_looked_into(obj: Any) -> bool:
    """A library's object may be a client that other threads change, unless it holds nothing but data."""
    if isinstance(obj, Module):
        return not isinstance(obj, torch.jit.ScriptModule)
    if not isinstance(getattr(obj, "__dict__", None), dict) or isinstance(obj, (Dataset, DataLoader, type)):
        return False
    if _is_framework_class(type(obj)):
        return False
    if isinstance(obj, (Callback, SimpleNamespace)) or not _is_installed(_package_of(type(obj))):
        return True
    return all(isinstance(value, _DATA) for value in vars(obj).values())


def _tables_of(obj: Any) -> dict[str, dict]:
    names = ("__dict__", "_modules", "_buffers") if isinstance(obj, Module) else ("__dict__",)
    return {name: getattr(obj, name) for name in names}


def _is_constant(obj: Any, place: str) -> bool:
    return place == "_buffers" and isinstance(obj, _NormBase) and not obj.training


def _is_watched(obj: Any, name: str) -> bool:
    if not isinstance(obj, Module) or isinstance(obj, Metric):
        return name not in ("_defaults", "_parameters", "_trainer")
    # Weight normalization and pruning set a weight anew in each forward, and recurrent layers their lists of weights
    is_derived = any(name + ending in obj._parameters for ending in ("_v", "_orig")) or name.startswith("_flat_weight")
    return name not in _INTERNAL and not is_derived


def _class_attributes(obj: Any) -> Iterator[tuple[str, Any]]:
    for cls in type(obj).__mro__:
        if not _is_framework_class(cls):
            for name, value in vars(cls).items():
                if isinstance(value, (list, dict, set)) and name not in vars(obj) and not name.startswith("__"):
                    yield name, value


def _shallow_copy(container: Any) -> Any:
    return dict(dict.items(container)) if isinstance(container, dict) else list(container)


def _starts_with(container: Any, copy: Any) -> bool:
    if isinstance(copy, dict):
        return all(dict.get(container, key, _MISSING) is value for key, value in copy.items())
    return len(container) >= len(copy) and all(map(operator.is_, container, copy))


def _has_same_items(container: Any, copy: Any) -> bool:
    return len(container) == len(copy) and _starts_with(container, copy)


def _refill(container: Any, copy: Any) -> None:
    container.clear()
    if isinstance(copy, dict):
        for key, value in copy.items():  # a `Counter` would add
            container[key] = value
    else:
        container.update(copy) if isinstance(container, set) else container.extend(copy)


def _copy_of(obj: Any) -> Any:
    """``None`` for what is not watched in this way. Undoing a change of weights would take a copy of them all."""
    if isinstance(obj, Tensor):
        is_watched = type(obj) is Tensor and not isinstance(obj, Parameter) and obj.layout == torch.strided
        if is_watched and obj.nbytes <= _LARGEST:
            return obj.detach().clone(), None if obj.is_inference() else obj._version
        return None
    if isinstance(obj, np.ndarray):
        return obj.copy() if obj.flags.writeable and obj.nbytes <= _LARGEST and not obj.dtype.hasobject else None
    if isinstance(obj, (set, deque)):
        return list(obj)
    return _generator_state(obj) if isinstance(obj, _GENERATORS) and not isinstance(obj, random.SystemRandom) else None


def _generator_state(obj: Any) -> Any:
    if isinstance(obj, np.random.Generator):
        return obj.bit_generator.state
    return obj.getstate() if isinstance(obj, random.Random) else obj.get_state()


def _differs(held: _Held) -> bool:
    obj, copy = held.obj, held.copy
    if isinstance(obj, Tensor):
        return not torch.equal(obj, copy[0]) if copy[1] is None else obj._version != copy[1]
    if isinstance(obj, np.ndarray):
        return obj.tobytes() != copy.tobytes()
    if isinstance(obj, (set, deque)):
        return not _has_same_items(obj, copy)
    state = _generator_state(obj)
    return not torch.equal(state, copy) if isinstance(state, Tensor) else repr(state) != repr(copy)


def _set_back(obj: Any, copy: Any) -> None:
    if isinstance(obj, Tensor):
        obj.resize_as_(copy[0]) if obj.shape != copy[0].shape else None
        obj.copy_(copy[0])
    elif isinstance(obj, np.ndarray):
        obj[...] = copy
    elif isinstance(obj, (set, deque)):
        _refill(obj, copy)
    elif isinstance(obj, np.random.Generator):
        obj.bit_generator.state = copy
    else:
        obj.setstate(copy) if isinstance(obj, random.Random) else obj.set_state(copy)
