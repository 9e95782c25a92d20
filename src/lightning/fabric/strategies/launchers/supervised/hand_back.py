"""Packs in a worker what it has changed, and repeats that in the main process."""

import copy
import functools
import io
import itertools
import os
import pickle
import tempfile
import types
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import is_parametrized
from torch.utils.data import DataLoader

from lightning.fabric.strategies.launchers.supervised import pickling, watches
from lightning.fabric.strategies.launchers.supervised.pickling import _Classes, _Pickled
from lightning.fabric.strategies.launchers.supervised.snapshot import _MODULE_TABLES, _Place, _Snapshot
from lightning.fabric.strategies.launchers.supervised.views import _Views
from lightning.fabric.strategies.launchers.supervised.watches import _Change, _data_of


class _HandBack(NamedTuple):
    weights: _Pickled  # apart, so that they arrive whatever becomes of the rest
    rest: Optional[_Pickled]
    problem: str = ""  # why there is no rest
    has_result: bool = False


class _Table:
    """The objects that both processes have. Those of the snapshot count up from 0, and further ones down from -1."""

    def __init__(self, snapshot: _Snapshot, classes: _Classes) -> None:
        self._objects, self.known = snapshot.objects, snapshot.known
        self._classes = classes
        self._further: list[Any] = []
        self._snapshot = snapshot

    def __getitem__(self, number: int) -> Any:
        if number >= 0:
            return self._objects[number]
        index = ~number - len(self._classes)
        return self._further[index] if index >= 0 else self._classes[~number]

    @functools.cached_property
    def aliases(self) -> dict[int, int]:
        """The numbers to send for objects outside the snapshot, by their ``id``."""
        return self._classes.numbers | dict(zip(map(id, self._further), itertools.count(~len(self._classes), -1)))

    def extend(self, objects: Sequence[Any]) -> None:
        """Call it before the table is first used."""
        self._further += objects

    def dumps(self, obj: Any) -> _Pickled:
        """Raises if ``obj`` can't be pickled, or not be loaded again."""
        views = _Views(self._snapshot.shared_memory())
        for views.is_second_pass in (False, True):
            data, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
            _StateSender(data, buffers, self.known, self.aliases, views).dump(obj)
            if not views.needs_second_pass:
                break
        self.loads(_Pickled(data.getvalue(), [buffer.raw() for buffer in buffers]))
        return _Pickled(data.getvalue(), buffers)

    def loads(self, pickled: _Pickled) -> Any:
        return pickling._loads(pickled, self)  # type: ignore[arg-type]

    def problem_with(self, obj: Any) -> Optional[str]:
        try:
            self.dumps(obj)
        except Exception as error:
            return str(error).rstrip(".") or repr(error)
        return None


class _Packer:
    """Used once, in a worker that has finished with its objects."""

    def __init__(self, snapshot: _Snapshot, classes: _Classes) -> None:
        self._snapshot, self._table = snapshot, _Table(snapshot, classes)
        self._lost: list[str] = []

    def pack(self, values: dict[str, Any], refused: dict[tuple[int, str], str]) -> _HandBack:
        """Takes further ``values`` to send, and why not to send some attributes, by their root's position and name."""
        weights = self._weights()
        by_name = [{name: weights[id(item)] for name, item in _named_weights(root)} for root in self._snapshot.roots]
        packed = pickling._dumps((list(weights.values()), by_name), [])
        self._table.extend(list(weights.values()))
        try:
            return _HandBack(packed, self._pack_rest(weights, values, refused))
        except Exception as error:
            return _HandBack(packed, None, repr(error))

    def _weights(self) -> dict[int, Tensor]:
        """What to send for each weight, by its ``id``."""
        tensors = {id(item): item for root in self._snapshot.roots for _, item in _named_weights(root)}
        moved = {id(new) for _, new in self._snapshot.moved_parameters()}
        return {
            key: _data_of(item) if key in self._table.known or key in moved else item for key, item in tensors.items()
        }

    def _pack_rest(self, weights: dict[int, Tensor], values: dict, refused: dict[tuple[int, str], str]) -> _Pickled:
        snapshot, table = self._snapshot, self._table
        moved = []
        for old, new in snapshot.moved_parameters():
            table.aliases[id(new)] = snapshot.known[id(old)]
            moved.append(_Change(watches._write_tensor, old, weights[id(new)] if id(new) in weights else _data_of(new)))

        def find_changes() -> dict[_Place, list[_Change]]:
            changes, table.known = snapshot.changes()
            stale = {id(change.target) for change in moved}
            for place, found in changes.items():
                found[:] = [
                    change._replace(contents=weights.get(id(change.target), change.contents))
                    if isinstance(change.contents, Tensor)
                    else change
                    for change in found
                    if not (id(change.target) in stale and isinstance(change.contents, Tensor))
                ]
                if (place.root, place.attribute) in refused:
                    found.append(watches._refuse(None, refused[place.root, place.attribute]))
            return changes

        def dumps(changes: dict[_Place, list[_Change]], state_dicts: list) -> _Pickled:
            named = [(self._name(place), found) for place, found in changes.items()]
            named.append(("the weights", [*moved, *self._reparametrized()]))
            # One pickle, so that what is shared in the worker is shared in the main process
            return table.dumps((named, state_dicts, values, self._lost))

        changes = find_changes()
        with suppress(Exception):
            return dumps(changes, [])

        damaged = {index for index, root in enumerate(snapshot.roots) if self._strip(root)}
        changes, state_dicts = find_changes() if damaged else changes, []
        for index, root in enumerate(snapshot.roots):
            if self._hold_back(index, changes, weights, index in damaged) and not isinstance(root, Module):
                with suppress(Exception):
                    # A copy, since an object that the main process has too would have its old contents there
                    if (state := copy.deepcopy(root.state_dict())) and table.problem_with(state) is None:
                        state_dicts.append((root, state))
                        self._lost[-1] += ", but for what its `state_dict()` holds"
        for name, value in list(values.items()):
            if problem := table.problem_with(value):
                self._lost.append(f"the {name} ({problem})")
                del values[name]
        return dumps(changes, state_dicts)

    def _reparametrized(self) -> list[_Change]:
        """A parametrized module has a class of its own, which torch changes in place."""
        return [
            _Change(watches._Slots._write, module, ("__class__", _ClassByValue(type(module))))
            for root in self._snapshot.roots
            for module in (root.modules() if isinstance(root, Module) else ())
            if is_parametrized(module) and id(module) in self._table.known and id(type(module)) in self._table.aliases
        ]

    def _strip(self, root: Any) -> bool:
        """Removes the hooks, and the attributes of new submodules, that would keep weights from being sent."""
        if not isinstance(root, Module):
            return False
        count, aliases = len(self._lost), self._table.aliases
        # A hook may refer to a new module, and is not at fault for what else that holds
        stand_in = self._snapshot.known[id(root)]
        self._table.aliases = {**aliases, **dict.fromkeys(map(id, root.modules()), stand_in)}
        for path, module in root.named_modules(prefix=type(root).__name__):
            tables = [(name, vars(module)[name]) for name in _MODULE_TABLES if name.endswith("hooks")]
            entries = [(name, hooks, key) for name, hooks in tables for key in hooks]
            if id(module) not in self._table.known and self._table.problem_with(_state_of(module)):
                entries += [(name, vars(module), name) for name in vars(module) if name not in _MODULE_TABLES]
            for name, entry, key in entries:
                if problem := self._table.problem_with(entry[key]):
                    self._lost.append(f"`{path}.{name}` ({problem})")
                    del entry[key]
        self._table.aliases = aliases
        return len(self._lost) > count

    def _hold_back(self, root: int, changes: dict[_Place, list[_Change]], weights: dict, is_damaged: bool) -> bool:
        """With an attribute that can't be sent, the others stay too, or a flag might claim data that isn't there."""
        places = [place for place in changes if place.root == root]
        if not is_damaged and self._table.problem_with([changes[place] for place in places]) is None:
            return False
        problems = {place: problem for place in places if (problem := self._table.problem_with(changes[place]))}
        self._lost += [f"{self._name(place)} ({problem})" for place, problem in problems.items()]
        holders = {self._snapshot.known[id(self._snapshot.roots[root])], *(place.holder for place in problems)}
        constants, held = set(map(id, self._snapshot.constants)), []
        for place in places:
            # A link, such as to the Trainer, stands for no data
            is_link = id(getattr(self._table[place.holder], "__dict__", {}).get(place.attribute)) in constants
            if place in problems or (place.holder in holders and not is_link and not self._is_structure(place)):
                kept = [change for change in changes[place] if id(change.target) in weights]
                held += [self._name(place)] if place not in problems and len(kept) < len(changes[place]) else []
                changes[place] = [change for change in kept if isinstance(change.contents, Tensor)]
        if held:
            self._lost[-1] += f", and with it the changes to {', '.join(held)}"
        return True

    def _is_structure(self, place: _Place) -> bool:
        """Whether a module needs the attribute to agree with its weights."""
        module, name = self._table[place.holder], place.attribute
        if not isinstance(module, Module):
            return False
        # Pruning and the older normalizations compute `weight` from `weight_orig` or `weight_v`
        is_weight = any(key.rpartition("_")[0] == name for key in module._parameters)
        is_weight |= name in module._parameters or name in module._buffers or name in module._modules
        return is_weight or name in _MODULE_TABLES or name == "__class__"

    def _name(self, place: _Place) -> str:
        return f"`{self._paths.get(place.holder, '?')}.{place.attribute}`".replace(".`", "`")

    @functools.cached_property
    def _paths(self) -> dict[Optional[int], str]:
        paths = {}
        for root in self._snapshot.roots:
            name = type(root).__name__
            for path, holder in root.named_modules(prefix=name) if isinstance(root, Module) else [(name, root)]:
                paths[self._snapshot.known.get(id(holder))] = path
        return paths


def _unpack(hand_back: _HandBack, snapshot: _Snapshot, classes: _Classes) -> tuple[dict[str, Any], list[str]]:
    """Changes the snapshot's objects. Returns the further values, and a description of each thing that was lost."""
    snapshot.forget()
    table = _Table(snapshot, classes)
    weights, by_name = pickling._loads(hand_back.weights, [])
    table.extend(weights)
    try:
        if hand_back.rest is None:
            raise RuntimeError(hand_back.problem)
        changes, state_dicts, values, lost = table.loads(hand_back.rest)
    except Exception as error:
        names = ", ".join(f"`{type(root).__name__}`" for root in snapshot.roots if isinstance(root, Module))
        rescue = _rescue_weights(snapshot.roots, by_name)
        return {}, [f"the result and all state but the weights of {names or 'modules'} ({error}){rescue}"]
    for root, state in state_dicts:
        changes.append((f"`{type(root).__name__}`", [_Change(type(root).load_state_dict, root, state)]))
    for name, found in changes:
        for change in found:
            try:
                _apply_changes([change])
            except Exception as error:
                is_weight = isinstance(change.target, Tensor) and any(change.contents is item for item in weights)
                lost.append(f"{name} ({error!r}){_save_weights(by_name) if is_weight else ''}")
    return values, lost


def _apply_changes(changes: Iterable[_Change]) -> None:
    for write, target, contents in changes:
        assert write is not None
        write(target, contents)


def _rescue_weights(roots: list[Any], by_name: list[dict[str, Tensor]]) -> str:
    """Gives them to the modules if these have a place for each, and otherwise to a file."""
    pairs = [(dict(_named_weights(root)), weights) for root, weights in zip(roots, by_name)]
    if any(own.keys() != weights.keys() for own, weights in pairs):
        return _save_weights(by_name)
    for own, weights in pairs:
        for name, tensor in weights.items():
            watches._write_tensor(own[name], tensor)
    return ""


def _save_weights(by_name: list[dict[str, Tensor]]) -> str:
    descriptor, path = tempfile.mkstemp(prefix="weights-", suffix=".pt")
    with os.fdopen(descriptor, "wb") as file:
        states = [weights for weights in by_name if weights]
        torch.save(states[0] if len(states) == 1 else states, file)
    return f". The weights don't fit the module as it is here, and were saved to {path}"


def _named_weights(root: Any) -> list[tuple[str, Tensor]]:
    if not isinstance(root, Module):
        return []
    named = [*root.named_parameters(remove_duplicate=False), *root.named_buffers(remove_duplicate=False)]
    return [(name, item) for name, item in named if type(item) in (Tensor, Parameter) and not item.is_meta]


def _state_of(module: Module) -> Any:
    return vars(module) if is_parametrized(module) else watches._reduce(module) or vars(module)


class _StateSender(pickling._Sender):
    def __init__(
        self, file: io.BytesIO, buffers: list, known: dict[int, int], aliases: dict[int, int], views: _Views
    ) -> None:
        super().__init__(file, buffers, known)
        self._aliases, self._views = aliases, views

    def persistent_id(self, obj: Any) -> Optional[int]:
        if type(obj) in (str, int, float):
            return None
        return self._aliases.get(id(obj), self._indices.get(id(obj)))

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is weakref.ref and obj() is None:
            return weakref.ref, (pickling._Reduced(set, ()),)
        if cls is weakref.ref and obj.__callback__ is not None and self.persistent_id(obj()) is None:
            raise pickle.PicklingError("a weak container would not keep the copy of a new member alive")
        if issubclass(cls, Module) and is_parametrized(obj):  # torch refuses to pickle the class that it has made
            return pickling._reduce_attributes(obj, vars(obj))
        if issubclass(cls, DataLoader):
            return (
                pickling._reduce_attributes(obj, {**vars(obj), "_iterator": None}) if obj._iterator else NotImplemented
            )
        if issubclass(cls, np.ndarray) and watches._is_mapped(obj):
            raise pickle.PicklingError("it holds a memory-mapped array")
        if issubclass(cls, Tensor) and is_lazy(obj):
            return cls, (obj.requires_grad, None, obj.dtype)
        reduced = (self._views.reduce(obj) if cls in (Tensor, np.ndarray) else None) or super().reducer_override(obj)
        marks = (
            {name: value for name, value in vars(obj).items() if name[0] != "_"} if cls in (Tensor, Parameter) else {}
        )
        return (
            (*reduced, marks, None, None, pickling._set_attributes)
            if marks and type(reduced) is tuple and len(reduced) == 2
            else reduced
        )


class _ClassByValue:
    """Is loaded as a new class with the same members, even where the reader has the old one."""

    def __init__(self, cls: type) -> None:
        self._cls = cls

    def __reduce__(self) -> tuple:
        cls = self._cls
        made_with_class = (types.GetSetDescriptorType, types.MemberDescriptorType)
        members = {name: value for name, value in vars(cls).items() if not isinstance(value, made_with_class)}
        members.pop("_abc_impl", None)
        first = {name: members.pop(name) for name in ("__module__", "__slots__", "__doc__") if name in members}
        return type(cls), (cls.__name__, cls.__bases__, first), members, None, None, _set_members


def _set_members(cls: type, members: dict[str, Any]) -> None:
    for name, value in members.items():
        setattr(cls, name, value)
