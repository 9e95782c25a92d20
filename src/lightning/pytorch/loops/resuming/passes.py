"""Notes what a pass over a training loader starts from, so that another process can start the same pass.

A loader draws its order at a few moments. At each, a pass notes the generators, and one that is resumed sets them as
they were. It then skips the batches that have been used: by their indices if the loader has any, or else by reading.

"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Optional

from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.random_streams import _drawing_from, _Streams
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from lightning.fabric.utilities.sharing.loader import _read_with
from lightning.fabric.utilities.sharing.passes import _Pass
from lightning.fabric.utilities.sharing.sampled import _is_batch, _order_of, _samplers_of
from lightning.fabric.utilities.streams import _fingerprint, _is_stream
from lightning.fabric.utilities.types import _Stateful
from lightning.pytorch.loops.resuming.plain import _Changes, _from_plain, _to_plain
from lightning.pytorch.utilities.rank_zero import rank_zero_info, rank_zero_warn

_LONG_REPLAY = 1000  # batches


class _Sources:
    """The generators and counters from which a loader may draw, beside the global generators."""

    def __init__(self, loader: Any) -> None:
        is_stateful, is_torchs = isinstance(loader, _Stateful), isinstance(loader, DataLoader)
        self._of_order = [_Changes(loader, () if is_stateful or is_torchs else None, scalars_only=True)]
        self._of_rows: list[_Changes] = []
        if is_torchs:
            self._of_order += map(_Changes, _samplers_of(loader))
            dataset = _Changes(loader.dataset, () if is_stateful else None, scalars_only=True)
            (self._of_order if _is_stream(loader) else self._of_rows).append(dataset)
        self.current = _ResumablePass(self)

    def read(self, order_only: bool = False) -> list[dict[str, Any]]:
        return [each.read() for each in (*self._of_order, *(() if order_only else self._of_rows))]

    def write(self, saved: list[dict[str, Any]], rows_only: bool = False) -> None:
        for each, its in zip((*self._of_order, *self._of_rows), saved):
            if not rows_only or each in self._of_rows:
                each.write(its)


class _ResumablePass(_Pass):
    """
    Args:
        sources: Those of the loader.
        start: The attribute of that name of an earlier process's pass, to take that up again.
        skipped: How many of the loader's batches to leave out.
        continues: Whether the loader has been given its own state, and so goes on by itself.

    """

    # The state of `streams` with which a loader that continues goes on
    saved_streams: Any = None
    streams: Optional[_Streams] = None
    has_ended = False
    # While the loader is being opened, the orders to draw right after that
    _undrawn: Optional[list[Iterator]] = None

    def __init__(
        self, sources: _Sources, start: Optional[dict[str, Any]] = None, skipped: int = 0, continues: bool = False
    ) -> None:
        self._sources, self._earlier, self.continues = sources, start or {}, continues
        self.start, self.skipped = dict(self._earlier), skipped
        self.has_indices = False

    def mark(self, moment: str, with_sources: bool = True) -> None:
        if moment not in self._earlier:
            self.start[moment] = (_host_states(), self._sources.read(order_only=True))
            return
        states, sources = self._earlier[moment]
        _set_rng_states(_from_plain(states))
        self._sources.write(sources if with_sources else [])

    @override
    def ordering(self, loader: Any) -> dict[str, Any]:
        """A loader that keeps its place asks its sampler for that, so it must hold the sampler itself."""
        if _is_stream(loader) or (isinstance(loader, _Stateful) and not self.skipped):
            return {}
        name = "sampler" if loader.batch_sampler is None else "batch_sampler"
        return {name: _Order(_order_of(loader), self._sources)}

    @override
    def indices(self, order: Iterable, agree: Callable[[Iterator], Iterator] = iter) -> Iterator:
        def read() -> Iterator:
            self.mark("first indices")
            yield from self._skip(agree(batches), "indices", _first_indices)

        self.has_indices = True
        self.mark("order")
        batches = iter(order)
        if "first indices" not in self._earlier or self.continues:
            return read()
        # A resumed pass must have drawn its order before the generators are set for the next step
        if self._undrawn is None:
            return _started(read())
        ahead, indices = itertools.tee(read())
        self._undrawn.append(ahead)  # but after the loader's own seed, as any other pass does
        return indices

    @override
    def open(self, loader: Any, streams: Optional[_Streams] = None, noise_rank: Optional[int] = None) -> Iterator:
        def note_end() -> Iterator:
            self.has_ended = True
            yield from ()

        undrawn: list[Iterator] = []
        with _overriding(self, _undrawn=undrawn):
            self.streams, batches = streams, iter(loader)
        for order in undrawn:
            next(order, None)
        if self.has_ended:
            return iter(())
        if isinstance(loader, _Stateful) and _is_stream(loader) and "state" not in self.start:
            with suppress(Exception):  # some have none before their first batch
                self.start["state"] = copy.deepcopy(loader.state_dict())
        if streams is not None and self.saved_streams is not None:
            with _drawing_from(streams):
                _set_rng_states(_from_plain(self.saved_streams))
            batches = _read_with(streams, batches, noise_rank)
        return itertools.chain(batches, note_end())

    @override
    def rest(self, batches: Iterator) -> Iterator:
        if self.has_indices or self.continues:
            return batches
        if self.skipped > _LONG_REPLAY:
            rank_zero_info(
                f"Reading the {self.skipped} batches that this epoch has used. A loader with `state_dict` and"
                " `load_state_dict` resumes without that."
            )
        return self._skip(batches, "batch", lambda batch: [(_fingerprint(batch) or b"").hex()])

    def _skip(self, batches: Iterator, name: str, describe: Callable[[Any], list[str]]) -> Iterator:
        """A loader that begins differently has found its place by itself, or can't repeat its order."""
        head = list(itertools.islice(batches, 1))
        self.start[name] = describe(head[0]) if head else []
        if self.skipped and any(map(str.__ne__, self.start[name], self._earlier.get(name, ()))):
            self.skipped = 0
            rank_zero_warn(
                "The training loader begins with another batch than it did in the interrupted epoch, so none is"
                " skipped. Unless it resumes by itself, rows may repeat in this epoch. Let it draw from the global"
                " generators, or give it `state_dict` and `load_state_dict`."
            )
        yield from itertools.islice(itertools.chain(head, batches), self.skipped, None)


class _Order:
    """Stands in for a sampler. A loader with persistent workers keeps it for all passes."""

    def __init__(self, order: Any, sources: _Sources) -> None:
        self._order, self._sources = order, sources

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("state_dict"):
            raise AttributeError(name)
        return getattr(self._order, name)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator:
        return self._sources.current.indices(self._order)


def _host_states() -> Any:
    return _to_plain(_collect_rng_states(include_cuda=False))


def _started(batches: Iterator) -> Iterator:
    return itertools.chain(list(itertools.islice(batches, 1)), batches)


def _first_indices(batch: Any) -> list[str]:
    """Only numbers are sure to print alike in another process."""
    indices = itertools.islice(batch, 8) if _is_batch(batch) else [batch]
    return [str(index) if str(index).isdigit() else "" for index in indices]
