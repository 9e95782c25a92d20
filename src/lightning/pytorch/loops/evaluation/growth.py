"""What the steps of one rank have added to lists and dictionaries, and putting that of all ranks in batch order."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Optional

from lightning.pytorch.loops.evaluation.state import _Held, _Path, _refill, _shallow_copy, _starts_with

_Position = tuple[int, int, int]  # a loader, a batch and a rank


class _Addition(NamedTuple):
    """``items`` go to the end of the list at ``path``, or one of them under ``key`` of the dictionary there.

    A dictionary's new list or dictionary is empty here. Its items are additions too, so other ranks can add theirs.

    """

    position: _Position
    path: _Path
    items: list[Any]
    key: Any = None
    is_entry: bool = False
    is_container: bool = False


class _Growth:
    """Each step costs one ``len`` for each container."""

    def __init__(self, containers: dict[_Path, _Held]) -> None:
        self.held = {path: held for path, held in containers.items() if not held.in_metric}
        self._first = dict(self.held)
        self._paths = list(self.held)
        self._objects = [held.obj for held in self.held.values()]
        self._lengths = list(map(len, self._objects))
        self._known = {path: _shallow_copy(held.copy) for path, held in self.held.items()}  # all that was ever seen
        self.additions: list[_Addition] = []

    def note(self, position: _Position) -> None:
        """Call it after each step."""
        lengths = list(map(len, self._objects))
        if lengths != self._lengths:
            grown = list(itertools.compress(self._paths, map(int.__gt__, lengths, self._lengths)))
            self._lengths = lengths
            for path in grown:
                self._note_items(path, position)

    def _note_items(self, path: _Path, position: _Position) -> None:
        held, known = self.held[path], self._known[path]
        if isinstance(known, list):
            items = held.obj[len(known) :]
            known += items
            self.additions.append(_Addition(position, path, items))
            return
        for key in list(itertools.islice(reversed(held.obj), max(0, len(held.obj) - len(known))))[::-1]:
            value = known[key] = dict.__getitem__(held.obj, key)
            if type(value) is not list and not isinstance(value, dict):
                self.additions.append(_Addition(position, path, [value], key, is_entry=True))
                continue
            (empty := copy.copy(value)).clear()
            self.additions.append(_Addition(position, path, [empty], key, is_entry=True, is_container=True))
            self._watch((*path, key), _Held(value, None, held.attribute), _shallow_copy(empty))
            self._note_items((*path, key), position)

    def _watch(self, path: _Path, held: _Held, known: Any) -> None:
        self.held[path], self._known[path] = held, known
        self._paths.append(path)
        self._objects.append(held.obj)
        self._lengths.append(len(held.obj))

    def take_out(self) -> list[_Addition]:
        """Leaves only the containers that the steps have made, until :meth:`replace_with` puts all back."""
        additions, self.additions = self.additions, []
        for addition in reversed(additions):
            for container in (self.held[addition.path].obj, self._known[addition.path]):
                if not addition.is_entry:
                    del container[len(container) - len(addition.items) :]
                elif not addition.is_container:
                    del container[addition.key]
        self._lengths = list(map(len, self._objects))
        return additions

    def changed_otherwise(self) -> Optional[_Path]:
        """Of the first container in which something was replaced or removed."""
        return next((path for path, held in self.held.items() if not _starts_with(held.obj, self._known[path])), None)

    def replace_with(self, additions: Iterable[_Addition]) -> None:
        """Takes those of all ranks, this one included."""
        containers: dict[_Path, Any] = {}
        for addition in sorted(additions, key=lambda each: each.position):
            if addition.path not in containers:
                if (held := self._first.get(addition.path)) is None:  # only some ranks have it
                    continue
                _refill(containers.setdefault(addition.path, held.obj), held.copy)
            container = containers[addition.path]
            if isinstance(container, list):
                container += addition.items
            elif addition.key not in container:
                container[addition.key] = addition.items[0]
                if addition.is_container:
                    containers[(*addition.path, addition.key)] = addition.items[0]


def _contested(ranks: Sequence[Sequence[_Addition]]) -> Optional[_Path]:
    """Of the first dictionary in which several ranks have put a value under one key, as a counter does."""
    kinds: dict[tuple, Any] = {}
    for addition in itertools.chain(*ranks):
        if addition.is_entry:
            kind = type(addition.items[0]) if addition.is_container else object()
            if kinds.setdefault((addition.path, addition.key), kind) is not kind:
                return addition.path
    return None
