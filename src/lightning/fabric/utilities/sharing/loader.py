"""What stands in for any loader on one of several ranks."""

import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple, Optional, Union

from torch.utils.data import DataLoader

from lightning.fabric.utilities.random_streams import _drawing_from, _Streams
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.sharing.dealing import _even_out, _rounds
from lightning.fabric.utilities.sharing.passes import _Pass
from lightning.fabric.utilities.types import _Stateful


class _Way(Enum):
    EVEN = auto()  # all ranks get equally many batches, for steps that hold a collective
    EXACT = auto()  # rank r gets the batches r, r + size, ...
    WHOLE = auto()  # every rank gets every batch


class _LastStep(NamedTuple):
    """A step for which rows were repeated, and how many of this rank's rows were not."""

    number: int
    own_rows: int


class _SharedLoader(ABC):
    """Shows the attributes of the loader.

    A pass begins with a collective, unless the loader shards itself or is in order, so the rank's own thread must fetch
    its first batch. Any thread may fetch the rest, unless ``_talks`` is set.

    """

    _given: Any = None
    _loader: Any = None
    _ranks: Any = None
    _way = _Way.EVEN
    # Whether the ranks would all read the same batches from the loader
    _is_dealt = False
    # Whether they would, but the script has asked that the loader be left alone
    _is_repeated = False
    # Whether batches travel between the ranks
    _talks = False
    # Of the batches of all ranks if they are dealt, and else of this rank's own
    _limit: Union[int, float] = math.inf
    # Ends the pass early, on this rank alone
    _is_cut = False
    _passes = 0
    _pass = _next_pass = _Pass()
    _last_step: Optional[_LastStep] = None

    def __init__(self, loader: Any, ranks: _Ranks, way: _Way) -> None:
        self._given, self._ranks, self._way = loader, ranks, way
        # The script may ask its own object for the state
        self._loader = loader if isinstance(loader, _Stateful) else self._copy(loader)
        self._show_attributes()

    @staticmethod
    def _copy(loader: Any) -> Any:
        if not isinstance(loader, DataLoader):
            return loader
        twin = copy.copy(loader)
        twin._iterator = None
        return twin

    def _show_attributes(self) -> None:
        """The wrappers around this one copy what they find here."""
        vars(self).update(item for item in getattr(self._loader, "__dict__", {}).items() if item[0][0] != "_")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            setattr(self._loader, name, value)
        if hasattr(type(self), name) or name in vars(self):
            vars(self)[name] = value

    def __len__(self) -> int:
        if self._gathers():
            raise TypeError("The ranks' batches are not counted before they are gathered.")
        length = len(self._given)
        if not self._is_dealt or self._way is not _Way.EVEN:
            return length
        return length // self._ranks.size if self._drops_last() else math.ceil(length / self._ranks.size)

    def __iter__(self) -> Iterator:
        self._passes += 1
        self._pass, self._is_cut, self._last_step = self._next_pass, False, None
        batches = self._start_pass()
        return self._of_all_ranks(batches) if self._gathers() else batches

    def _gathers(self) -> bool:
        return self._way is _Way.WHOLE and not self._is_dealt and not self._is_repeated

    @abstractmethod
    def _start_pass(self) -> Iterator:
        """This rank's batches."""

    @abstractmethod
    def _rows_in(self, batch: Any) -> Optional[int]:
        """Of what is dealt, or ``None`` if it can't be split."""

    @abstractmethod
    def _may_mix(self, batches: list) -> bool:
        """Whether rows of these batches can share one."""

    @abstractmethod
    def _batch_of(self, batches: list, rows: list[tuple[int, int]]) -> Any:
        """A batch of the given rows, each named by its batch and its place there."""

    def _drops_last(self) -> bool:
        owners = (self._given, getattr(self._given, "batch_sampler", None))
        return any(getattr(owner, "drop_last", None) is True for owner in owners)

    def _up_to_limit(self, batches: Iterator) -> Iterator:
        for batch in itertools.islice(batches, None if self._limit == math.inf else int(self._limit)):
            if self._is_cut and not self._talks:
                return
            yield batch

    def _deal(self, batches: Iterator) -> Iterator:
        """A rank reads a whole round before it yields, so all know where the batches end, and have the same state."""
        rank, size = self._ranks.rank, self._ranks.size
        if self._way is _Way.EVEN:
            yield from self._deal_evenly(batches)
        elif self._way is _Way.WHOLE:
            yield from self._up_to_limit(batches)
        else:
            for current in _rounds(self._up_to_limit(batches), size):
                yield from current[rank : rank + 1]

    def _deal_evenly(self, batches: Iterator) -> Iterator:
        rank, size = self._ranks.rank, self._ranks.size
        ahead: list[Any] = []
        for step in itertools.count():
            current, ahead = [*ahead, *itertools.islice(batches, size - len(ahead))], []
            if not current or (len(current) < size and self._drops_last()):
                return
            lengths = list(map(self._rows_in, current))
            is_last = len(current) < size
            if not is_last and None not in lengths and len(set(lengths)) > 1 and self._may_look_ahead():
                is_last = not (ahead := list(itertools.islice(batches, 1)))
            if not is_last:
                yield current[rank]
            elif None in lengths or not any(lengths):
                self._last_step = _LastStep(step, -1 if rank < len(current) else 0)
                yield current[rank % len(current)]
            else:
                parts = _even_out(lengths, size, self._may_mix(current))  # type: ignore[arg-type]
                if any(part.own < len(part.rows) for part in parts):
                    self._last_step = _LastStep(step, parts[rank].own)
                yield self._batch_of(current, parts[rank].rows)
            if is_last:
                return

    def _may_look_ahead(self) -> bool:
        return True

    def _of_all_ranks(self, batches: Iterator) -> Iterator:
        """For a loader that shards itself: step by step, by rank."""
        self._talks = True
        own = self._up_to_limit(batches)
        while any(current := self._ranks.gather(list(itertools.islice(own, 1)), "gather of batches")):
            yield from itertools.chain(*current)


def _shared_loader(loader: Any) -> Optional[_SharedLoader]:
    """That which ``loader`` is or wraps. A device loader of the script's own class is left alone, and has none."""
    return next((each for each in (loader, getattr(loader, "_loader", None)) if isinstance(each, _SharedLoader)), None)


def _read_with(streams: _Streams, batches: Iterator, noise_rank: Optional[int] = None) -> Iterator:
    """What a loader draws for these batches doesn't depend on when it is asked for them, or by which thread."""
    while True:
        with _drawing_from(streams, noise_rank):
            fetched = list(itertools.islice(batches, 1))
        if not fetched:
            return
        yield fetched[0]
