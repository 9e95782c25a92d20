"""Gives every rank what the steps of all have collected in the module and the callbacks, or says why it can't."""

import functools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

import lightning.pytorch as pl
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.streams import _fingerprint
from lightning.fabric.utilities.taking_apart import _TakenApart
from lightning.pytorch.loops.evaluation.growth import _Addition, _contested, _Growth, _Position
from lightning.pytorch.loops.evaluation.host_copies import _HostCopies
from lightning.pytorch.loops.evaluation.state import _ATOMS, _MISSING, _name_of, _Path, _State
from lightning.pytorch.loops.step_code import _StepCode

# How often what the steps have collected leaves the device. XLA visits every live tensor in every step, so keeping them
# all there would take quadratic time.
_STEPS_ON_DEVICE = 128


class _Changes(NamedTuple):
    """Of one rank."""

    additions: list[_Addition]
    values: dict[_Path, Any]  # of the attributes that were overwritten
    last: Optional[_Position]
    # The attributes whose value has outlasted a step. Where a step has read it too, it is a cache.
    settled: set[_Path]


class _Collected:
    def __init__(self, trainer: "pl.Trainer", state: _State, ranks: _Ranks) -> None:
        self._strategy, self._state, self._ranks = trainer.strategy, state, ranks
        self._stage = "test" if trainer.testing else "validation"
        self._growth = _Growth(state.containers)
        self._last: Optional[_Position] = None
        self._after_first: Optional[dict[_Path, tuple]] = None
        self._steps = 0
        self._packages: list[bytes] = []
        self.host_copies = _HostCopies(self._strategy._graph_control.send)

    @functools.cached_property
    def code(self) -> _StepCode:
        hooks = (
            ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"),
            (f"on_{self._stage}_batch_start",),
            ("forward", "__call__"),
            (f"{self._stage}_step",),
            (f"on_{self._stage}_batch_end",),
        )
        return _StepCode((held.owner for held in self._state.tables.values() if not held.in_metric), hooks)

    def note_step(self, position: _Position) -> Optional[str]:
        """Returns what already shows that merging will fail."""
        self._growth.note(position)
        self._last = position
        self._steps += 1
        if self._steps == 1:
            rebound = self._state.rebound()
            self._after_first = {path: _stamp(value) for path, value in rebound.items()}
            return self._obstacle(rebound)
        if self._steps % _STEPS_ON_DEVICE or not self._growth.additions:
            return None
        return self._obstacle(self._state.rebound()) or self._pack(_Changes(self._growth.take_out(), {}, None, set()))

    def merge(self, obstacle: Optional[str]) -> tuple[Optional[str], bool]:
        """A collective. Returns why the ranks' changes can't be merged, or else whether there were any."""
        rebound = self._state.rebound()
        obstacle = obstacle or self._obstacle(rebound)
        stamps = (self._after_first or {}) if self._steps > 1 else {}
        settled = {path for path, value in rebound.items() if _is_same(stamps.get(path), _stamp(value))}
        own = _Changes(self._growth.additions, rebound, self._last, settled)
        obstacle = obstacle or self._pack(own)
        obstacles, packages = zip(*self._ranks.gather((obstacle, self._packages), "gather of what steps collected"))
        if obstacle := next(filter(None, obstacles), None):
            return obstacle, False

        ranks = []
        for rank, (*earlier, last) in enumerate(packages):
            ranks.append(own if rank == self._ranks.rank else self._unpack(last))
            ranks[-1].additions[:0] = [addition for data in earlier for addition in self._unpack(data).additions]
        winners = {path: self._last_writer(path, ranks) for changes in ranks for path in changes.values}
        path = _contested([changes.additions for changes in ranks]) or self._overwritten_list(ranks)
        if path := path or next((path for path, winner in winners.items() if winner is None), None):
            return _changing(path), False
        self._growth.replace_with(addition for changes in ranks for addition in changes.additions)
        for path, winner in winners.items():
            if (table := self._state.tables.get(path[:-1])) is not None and winner is not None:
                table.obj[path[-1]] = winner.values.get(path, table.copy.get(path[-1]))
        return None, any(changes.additions or changes.values for changes in ranks)

    def _obstacle(self, rebound: dict[_Path, Any]) -> Optional[str]:
        """What this rank's changes alone show."""
        if path := self._state.changed_in_place() or self._growth.changed_otherwise():
            return _changing(path)
        for path, value in rebound.items():
            if value is _MISSING or (path[-1] in self.code.carries() and not self._may_be_cache(path, value)):
                return _changing(path)
        for path in {addition.path for addition in self._growth.additions}:
            held = self._growth.held[path]
            if self.code.measures(held.attribute, isinstance(held.obj, list) and path[-1] == held.attribute):
                return f"its steps look at what `{_name_of(path)}` holds"
        return None

    def _may_be_cache(self, path: _Path, value: Any) -> bool:
        is_new = self._state.tables[path[:-1]].copy.get(path[-1]) is None
        return is_new and all(isinstance(part, Tensor) or type(part) in _ATOMS for part in _parts(value))

    def _last_writer(self, path: _Path, ranks: Sequence[_Changes]) -> Optional[_Changes]:
        """The rank whose value one device would end with, if that can be told."""
        name, writers = path[-1], [changes for changes in ranks if path in changes.values]
        working = [changes for changes in ranks if changes.last is not None]
        last = max(working, key=lambda changes: changes.last or ())
        if len(working) == 1:
            return last
        if name in self.code.carries():
            is_cache = len(writers) == len(working) and any(path in changes.settled for changes in writers)
            return last if is_cache and _are_equal(path, writers) else None
        if name in self.code.always_writes():
            # Writing a small number again leaves no trace
            table = self._state.tables.get(path[:-1])
            if path in last.values or (table is not None and isinstance(table.copy.get(name), (int, str))):
                return last
        if name not in self.code.writes():  # through `setattr`, or in code that was not found
            return writers[0] if len(writers) == 1 else None
        return writers[0] if _are_equal(path, writers) else None

    def _overwritten_list(self, ranks: Sequence[_Changes]) -> Optional[_Path]:
        replaced = {(*path[:-2], path[-1]) for changes in ranks for path in changes.values}
        grown = {addition.path for changes in ranks for addition in changes.additions}
        return min(
            (path for path in grown if any(path[:length] in replaced for length in range(len(path) + 1))),
            key=repr,
            default=None,
        )

    def _pack(self, changes: _Changes) -> Optional[str]:
        """Adds a package, or says why it can't. The list of tensors tells a reader which to put on its device."""
        plain = list(map(tuple, changes.additions)), *changes[1:]  # far faster to take apart than named tuples
        try:
            whole = _TakenApart(plain, lambda part: isinstance(part, Tensor) and not part.is_cpu)
            on_host = self._strategy._graph_control.read(whole.parts)
            self.host_copies.note(whole.parts, on_host)
            self._packages.append(self._ranks.pickle((whole.rebuild(on_host), on_host)))
        except Exception as error:
            return f"what its steps collect can't be sent to another rank ({error})"
        return None

    def _unpack(self, data: bytes) -> _Changes:
        plain, on_host = pickle.loads(data)  # noqa: S301
        moved = set(map(id, on_host))
        whole = _TakenApart(plain, lambda part: id(part) in moved)
        on_device = self._strategy._graph_control.send(whole.parts, self._strategy.root_device)
        self.host_copies.note(on_device, whole.parts)
        additions, *rest = whole.rebuild(on_device)
        return _Changes(list(map(_Addition._make, additions)), *rest)


def _changing(path: _Path) -> str:
    return f"its steps change `{_name_of(path)}` in a way that can't be merged"


def _parts(value: Any) -> tuple:
    return value if type(value) is tuple else (value,)


def _stamp(value: Any) -> tuple:
    is_versioned = lambda part: isinstance(part, Tensor) and not part.is_inference()
    return value, [part._version for part in _parts(value) if is_versioned(part)]


def _is_same(stamp: Optional[tuple], other: tuple) -> bool:
    return stamp is not None and stamp[0] is other[0] and stamp[1] == other[1]


@torch.no_grad()
def _are_equal(path: _Path, writers: Sequence[_Changes]) -> bool:
    prints = {_fingerprint(changes.values[path]) for changes in writers}
    return len(writers) == 1 or (len(prints) == 1 and None not in prints)
