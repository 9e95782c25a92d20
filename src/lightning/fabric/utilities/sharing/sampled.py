"""Shares a ``DataLoader`` of a map-style dataset. Only indices are dealt, so a rank loads no row of another."""

import copy
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler
from typing_extensions import override

from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.random_streams import _current_key, _drawing_as_rank_zero, _drawing_from, _Streams
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.sharing.dealing import _rounds
from lightning.fabric.utilities.sharing.draws import _Draws, _parts_for_rank
from lightning.fabric.utilities.sharing.evidence import _holds_a_rank, _listening_for_rank
from lightning.fabric.utilities.sharing.loader import _read_with, _SharedLoader, _Way
from lightning.fabric.utilities.streams import _fingerprint
from lightning.fabric.utilities.types import _Stateful

_COMPARED = 1024  # batches at the start of each pass
_CHUNK = 32  # batches whose indices are read at once after those


class _SampledLoader(_SharedLoader):
    _is_opening = False
    _epoch = 0
    _key: tuple = ()  # of the current pass's random numbers

    def __init__(self, loader: DataLoader, ranks: _Ranks, way: _Way, is_dealt: bool) -> None:
        super().__init__(loader, ranks, way)
        self._is_dealt = is_dealt
        if not is_dealt:
            return
        self._loader = self._copy(loader)
        if loader.batch_size is not None:
            # As after Lightning's own injection, which is what the saved state of a loader describes
            batch_sampler: Any = copy.copy(loader.batch_sampler)
            batch_sampler.sampler = _OwnRows(self, loader.sampler)
            vars(self._loader).update(sampler=batch_sampler.sampler, batch_sampler=batch_sampler)
        else:
            name = "sampler" if loader.batch_sampler is None else "batch_sampler"
            vars(self._loader)[name] = _OwnBatches(self, _order_of(loader))
        self._show_attributes()

    @override
    def _start_pass(self) -> Iterator:
        draws = _Draws(self._rank_to_draw_for(), self._pass.first_step)
        parts = _parts_for_rank(self._loader, draws) | ({} if self._is_dealt else self._pass.ordering(self._loader))
        started = None
        if not self._loader.num_workers and not isinstance(self._loader, _Stateful):
            with _drawing_from(None), _overriding(self._loader, **parts):  # draws a seed, when one device would
                started = iter(self._loader)
        return self._read(parts, draws, started)

    def _rank_to_draw_for(self) -> int:
        is_copy = self._way is _Way.WHOLE if self._is_dealt else self._is_repeated and self._way is not _Way.EVEN
        return 0 if is_copy else self._ranks.rank

    def _read(self, parts: dict[str, Any], draws: _Draws, started: Optional[Iterator]) -> Iterator:
        with _drawing_from(None), self._agreeing(), _overriding(self._loader, **parts):
            self._key = draws.key = ("loader", _current_key(), self._passes)
            with _overriding(self, _is_opening=True):
                batches = iter(self._loader) if started is None else started
                first = list(itertools.islice(batches, 1))
        own = itertools.chain(first, _read_with(_Streams(*draws.key), batches))
        yield from own if self._is_dealt else self._up_to_limit(self._pass.rest(own))

    def _agreeing(self) -> AbstractContextManager:
        if not self._is_dealt or self._is_in_order():
            return nullcontext()
        if isinstance(self._loader, _Stateful):  # it resumes by skipping, so a new process must draw the same order
            return _drawing_from(_Streams(os.environ.get("PL_GLOBAL_SEED"), self._epoch))
        return _drawing_as_rank_zero(self._ranks)

    def _is_in_order(self) -> bool:
        order = _order_of(self._given)
        return type(order.sampler if _has_plain_batches(self._given) else order) is SequentialSampler

    def _own_batches(self) -> Iterator:
        agree = self._agree_on if self._is_opening and not self._is_in_order() else iter
        return self._deal(self._pass.indices(_order_of(self._given), agree))

    def _agree_on(self, batches: Iterator) -> Iterator:
        """A sampler with a generator or weights of its own can give each rank another order. Rank 0's holds."""
        with _listening_for_rank() as heard:
            head = list(itertools.islice(batches, _COMPARED))
        # The same draws, whether the rest is read in the background or skipped on resuming
        batches = itertools.chain.from_iterable(_read_with(_Streams("order", *self._key), _rounds(batches, _CHUNK)))
        orders, questions = zip(*self._ranks.gather((_fingerprint(head), heard.has_asked), "comparison of batches"))
        if len(set(orders)) == 1:
            return itertools.chain(head, batches)
        if any(questions):
            name = type(_chosen_sampler(self._given)).__name__
            raise RuntimeError(
                f"The sampler of this loader, `{name}`, asks for its rank while it is read, but its length is that of"
                " all ranks' rows. If it shards by itself, pass `use_distributed_sampler=False`. Otherwise leave the"
                " rank out of it, and its batches are dealt out."
            )
        if not self._ranks.rank and sized_len(self._given) is not None:
            head += batches
        head = self._ranks.gather(None if self._ranks.rank else head, "order of batches")[0]
        return itertools.chain(head, () if sized_len(self._given) is not None else batches)

    @override
    def _rows_in(self, batch: Any) -> Optional[int]:
        is_batch = isinstance(batch, list) or (self._given.batch_sampler is not None and isinstance(batch, Sized))
        return len(batch) if is_batch else None

    @override
    def _may_mix(self, batches: list) -> bool:
        """A batch sampler of the user's may have put rows together for a reason, such as their length."""
        return _has_plain_batches(self._given)

    @override
    def _batch_of(self, batches: list, rows: list[tuple[int, int]]) -> list:
        return [batches[batch][row] for batch, row in rows]


class _OwnBatches:
    """Stands in for the sampler that yields batches, and shows its attributes but not its state."""

    def __init__(self, owner: _SampledLoader, given: Any) -> None:
        vars(self).update(_owner=owner, _given=given)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("state_dict"):
            raise AttributeError(name)
        return getattr(self._given, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._given, name, value)

    def __iter__(self) -> Iterator:
        yield from self._owner._own_batches()

    def __len__(self) -> int:
        return len(self._owner)

    def set_epoch(self, epoch: int) -> None:
        self._owner._epoch = epoch
        if callable(set_epoch := getattr(self._given, "set_epoch", None)):
            set_epoch(epoch)


class _OwnRows(_OwnBatches):
    """Only a last batch is short, so the loader's own batch sampler puts these back together."""

    def __iter__(self) -> Iterator:
        return itertools.chain.from_iterable(super().__iter__())

    def __len__(self) -> int:
        return math.ceil(len(self._given) / self._owner._ranks.size)


def _order_of(loader: DataLoader) -> Any:
    """What yields the index of each batch."""
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def _samplers_of(loader: DataLoader) -> list[Any]:
    order = _order_of(loader)
    return [order, getattr(order, "sampler", order)]


def _chosen_sampler(loader: DataLoader) -> Any:
    """The sampler or batch sampler that the script has passed, or else the default one."""
    return loader.sampler if loader.batch_size is not None else _order_of(loader)


def _has_plain_batches(loader: DataLoader) -> bool:
    return loader.batch_size is not None or type(_order_of(loader)) is BatchSampler


def _has_distributed_sampler(loader: Any) -> bool:
    return isinstance(loader, DataLoader) and any(isinstance(each, DistributedSampler) for each in _samplers_of(loader))


def _shards_by_itself(loader: DataLoader, ranks: _Ranks) -> bool:
    """Whether a sampler of the user's gives the ranks different rows, and not only another order."""
    order = _own_sampler(loader)
    return order is not None and _holds_a_rank(order, ranks) and _has_own_rows(order, ranks)


def _is_same_on_all_ranks(loader: DataLoader, ranks: _Ranks) -> bool:
    if _has_distributed_sampler(loader) or _holds_a_rank(loader, ranks):
        return False
    return (order := _own_sampler(loader)) is None or not _has_own_rows(order, ranks)


def _own_sampler(loader: DataLoader) -> Any:
    order = _chosen_sampler(loader)
    return None if type(order) in (SequentialSampler, RandomSampler) else order


def _has_own_rows(order: Any, ranks: _Ranks) -> bool:
    if sized_len(order) is None:
        return True
    with _drawing_from(_Streams()):
        indices = {repr(index) for item in order for index in (item if _is_batch(item) else [item])}
    shares = ranks.gather(indices, "comparison of samplers")
    # Samplers that shard repeat a few rows to even out their shares
    repeats = sum(map(len, shares)) - len(set().union(*shares))
    return any(share != shares[0] for share in shares) and repeats < max(ranks.size, max(map(len, shares)) / 4)


def _is_batch(item: Any) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, (str, bytes)) and getattr(item, "ndim", 1) > 0
