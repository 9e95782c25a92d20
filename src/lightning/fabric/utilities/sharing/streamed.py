"""Shares an iterable that has no indices. One that knows nothing of ranks is read by all, and its batches are dealt."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, Optional

from torch.utils.data import DataLoader, IterDataPipe, default_collate
from typing_extensions import override

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.random_streams import _current_key, _drawing_as_rank_zero, _drawing_from, _own, _Streams
from lightning.fabric.utilities.rank_zero import rank_zero_info, rank_zero_warn
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states, pl_worker_init_function
from lightning.fabric.utilities.sharing.dealing import _count_rows, _have_one_layout, _take_rows
from lightning.fabric.utilities.sharing.evidence import _holds_a_rank, _listening_for_rank, _shares_a_generator
from lightning.fabric.utilities.sharing.loader import _read_with, _SharedLoader, _Way
from lightning.fabric.utilities.streams import _fingerprint
from lightning.fabric.utilities.types import _Stateful

_SWITCH = "`sharded_streams={0}` to the strategy, or give the dataset the attribute `sharded_stream = {0}`"


class _StreamedLoader(_SharedLoader):
    """Unless ``is_sharded`` says, the first pass shows whether each rank is given its own part."""

    _is_sharded: Optional[bool] = None
    _holds_a_rank = False
    _comes_from_rank_zero = False
    # A pass that was opened before it was asked for
    _opened: Optional[Iterator] = None

    def __init__(self, loader: Any, ranks: _Ranks, way: _Way, is_sharded: Optional[bool]) -> None:
        super().__init__(loader, ranks, way)
        self._is_sharded, self._is_dealt = is_sharded, is_sharded is False
        if not is_sharded and _shares_a_generator(loader, ranks):
            self._is_sharded, self._is_dealt, self._comes_from_rank_zero = False, True, True
        elif is_sharded is None:
            self._holds_a_rank = _holds_a_rank(loader, ranks)

    def _settle(self) -> None:
        """Finds out now whether the batches are dealt, as the loader's length requires."""
        if self._is_sharded is not None:
            return
        if not isinstance(self._loader, _Stateful):
            self._open_now()
            return
        state = self._loader.state_dict()  # a checkpoint's may be loaded before the pass
        self._open()
        self._loader.load_state_dict(state)

    def _open_now(self) -> None:
        self._opened = self._opened or self._open()

    @override
    def _start_pass(self) -> Iterator:
        opened, self._opened = self._opened, None
        batches = self._pass.rest(self._open() if opened is None else opened)
        if self._comes_from_rank_zero:
            self._talks, batches = True, self._from_rank_zero(batches)
        yield from self._deal(batches) if self._is_dealt else self._up_to_limit(batches)

    def _open(self) -> Iterator:
        """All the batches that this rank reads. The first draws from the global generators, as on one device."""
        is_own = self._is_sharded is True or self._holds_a_rank
        agreeing = nullcontext() if is_own else _drawing_as_rank_zero(self._ranks)
        listening: Any = nullcontext() if self._is_sharded is not None else _listening_for_rank(self._draw_for_rank)
        rewind = self._note_generators()
        with _drawing_from(None), agreeing:
            streams = _Streams("loader", _current_key(), self._passes)
            with _drawing_from(None, self._ranks.rank if is_own else None), self._starting(is_own), listening as heard:
                source = () if self._comes_from_rank_zero and self._ranks.rank else self._loader
                batches = self._pass.open(source, streams, self._ranks.rank if is_own else None)
                head = list(itertools.islice(batches, 1))
        if self._is_sharded is None:
            is_own = is_own or heard.has_asked
            if not is_own and not isinstance(self._loader, _Stateful):
                head += itertools.islice(_read_with(streams, batches), self._ranks.size - 1)
            self._decide(head, is_own)
            has_seeded_workers = getattr(self._loader, "num_workers", 0) and not isinstance(self._loader, _Stateful)
            if heard.has_asked and has_seeded_workers and self._loader is not self._given and not self._holds_a_rank:
                self._loader._iterator = None
                rewind()  # to draw as a resumed run does, which knows at once
                return self._open()  # with workers that draw for this rank
        return itertools.chain(head, _read_with(streams, batches, self._ranks.rank if self._is_sharded else None))

    def _note_generators(self) -> Callable[[], None]:
        """Of those that seed the loader's workers. Returns what sets them back."""
        own = self._loader.generator if isinstance(self._loader, DataLoader) else None
        with _drawing_from(None):
            states, own_state = _collect_rng_states(include_cuda=False), own and own.get_state()

        def rewind() -> None:
            with _drawing_from(None):
                _set_rng_states(states)
            if own is not None:
                own.set_state(own_state)

        return rewind

    def _draw_for_rank(self) -> None:
        _own.noise_rank = self._ranks.rank

    def _starting(self, is_own: bool) -> Any:
        if not isinstance(self._loader, DataLoader) or not self._loader.num_workers:
            return nullcontext()
        start = self._loader.worker_init_fn
        if not is_own and getattr(start, "func", start) is pl_worker_init_function:  # all ranks must shuffle alike
            start = functools.partial(pl_worker_init_function, rank=0)
        return _overriding(self._loader, worker_init_fn=_StartWorker(start, self._ranks.rank if is_own else None))

    def _decide(self, head: list, knows_its_rank: bool) -> None:
        dataset = getattr(self._given, "dataset", self._given)
        is_old = self._ranks.predates_launch(dataset) and not isinstance(dataset, IterDataPipe)  # torch shards a pipe
        own = (list(map(_fingerprint, head)), knows_its_rank, is_old)
        heads, knowing, old = zip(*self._ranks.gather(own, "comparison of the first batches"))
        is_alike = all(its == heads[0] for its in heads)
        can_compare = None not in heads[0]
        self._is_dealt = not any(knowing) and ((is_alike and can_compare) or any(old))
        self._is_sharded = not self._is_dealt
        name = f"`{type(dataset).__name__}`"
        if self._is_dealt and not is_alike:
            self._comes_from_rank_zero = True
            rank_zero_info(
                f"Rank 0 reads {name} for all ranks, since it gives each other batches for the same seed. To be faster,"
                f" draw from the global generators, or if each rank may read its own, pass {_SWITCH.format(True)}."
            )
        elif self._is_sharded and is_alike and heads[0]:
            rank_zero_warn(
                f"Each rank runs all that it reads from {name}, which seems to shard itself. But the ranks' first"
                f" batches {'are the same' if can_compare else 'cannot be compared'}. If it does not shard, pass"
                f" {_SWITCH.format(False)}."
            )

    def _from_rank_zero(self, batches: Iterator) -> Iterator:
        """Each message says whether more follow, so that no collective comes after a rank's last batch."""
        size, ahead = self._ranks.size, list(itertools.islice(batches, 0 if self._ranks.rank else 1))
        while True:
            read = [] if self._ranks.rank else [*ahead, *itertools.islice(batches, size)]
            ahead = read[size:]
            current, goes_on = self._ranks.gather((read[:size], bool(ahead)), "broadcast of batches")[0]
            yield from current
            if not goes_on:
                return

    @override
    def _may_look_ahead(self) -> bool:
        return not isinstance(self._loader, _Stateful)

    @override
    def _rows_in(self, batch: Any) -> Optional[int]:
        rows = _count_rows(batch)
        return rows if rows is not None and rows <= (getattr(self._given, "batch_size", None) or math.inf) else None

    @override
    def _may_mix(self, batches: list) -> bool:
        return getattr(self._given, "collate_fn", None) is default_collate and _have_one_layout(batches)

    @override
    def _batch_of(self, batches: list, rows: list[tuple[int, int]]) -> Any:
        return _take_rows(batches, rows)


class _StartWorker:
    def __init__(self, start: Optional[Callable[[int], None]], noise_rank: Optional[int]) -> None:
        self._start, self._noise_rank = start, noise_rank

    def __call__(self, worker_id: int) -> None:
        if self._start is not None:
            self._start(worker_id)
        _own.noise_rank = self._noise_rank  # which seeding has cleared
