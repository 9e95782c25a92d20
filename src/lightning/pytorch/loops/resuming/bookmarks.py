"""Where each training loader stands."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Optional

import torch
from torch.utils.data import DataLoader

import lightning.pytorch as pl
from lightning.fabric.utilities.data import _set_sampler_epoch, sized_len
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.random_streams import _drawing_from
from lightning.fabric.utilities.sharing.loader import _shared_loader
from lightning.fabric.utilities.sharing.sampled import _has_distributed_sampler
from lightning.fabric.utilities.streams import _is_stream
from lightning.fabric.utilities.types import _Stateful
from lightning.pytorch.loops.resuming.passes import _host_states, _ResumablePass, _Sources, _started
from lightning.pytorch.loops.resuming.plain import _to_plain
from lightning.pytorch.utilities.rank_zero import rank_zero_warn

# What the first pass over a stream has found out
_FINDINGS = ("_is_sharded", "_is_dealt", "_comes_from_rank_zero")


class _LoaderState:
    """What a loader carries from one pass to the next. Validation's loaders need no more."""

    def __init__(self, loader: Any) -> None:
        self._loader, self._shared = loader, _shared_loader(loader)
        self._given = loader if self._shared is None else self._shared._given
        self._reader = loader if self._shared is None else self._shared._loader
        self._sources = _Sources(self._given)

    def read(self) -> dict[str, Any]:
        has_workers = getattr(self._reader, "persistent_workers", False) and self._reader._iterator is not None
        return {"sources": self._sources.read(), "passes": getattr(self._shared, "_passes", 0), "workers": has_workers}

    def write(self, saved: dict[str, Any], batches: int, repeats_pass: bool = False) -> None:
        self._sources.write(saved["sources"], rows_only=repeats_pass)
        if self._shared is not None:
            self._shared._passes = max(0, saved["passes"] - repeats_pass)
        if saved["workers"] and isinstance(self._reader, DataLoader):
            # Starting them again takes a seed, which the interrupted run would not have drawn
            self._reader.generator = torch.Generator().manual_seed(batches)


class _Bookmark(_LoaderState):
    """Stands in for a training loader, and counts what its current pass has given."""

    _next: Optional[_ResumablePass] = None
    # What the pass was resumed from, until it gives a batch. The loader may have read that batch already.
    _resumed_from: Optional[dict[str, Any]] = None
    _taken = 0  # since the batches that the pass has skipped
    _step = 0  # since its start

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator:
        resumed, self._next = self._next, None
        current = self._sources.current = resumed or _ResumablePass(self._sources)
        self._resumed_from = self._resumed_from if resumed else None
        self._taken, self._step = self._taken if resumed else 0, current.first_step
        current.start["was open"] = getattr(self._shared, "_opened", None) is not None
        with _drawing_from(None):
            current.mark("start")
        if self._shared is not None:
            with _overriding(self._shared, _next_pass=current):
                batches = iter(self._loader)
        else:
            parts = current.ordering(self._loader)
            with _overriding(self._loader, **parts) if parts else nullcontext():
                batches = current.rest(current.open(self._loader))
        opens_late = self._shared is not None or not (current.has_indices or current.continues)
        batches = self._from_first(batches, current) if opens_late else batches
        # What opens only with its first batch must do so before the generators are set for the next step
        return self._count(_started(batches) if opens_late and "first batch" in current.start else batches)

    def _from_first(self, batches: Iterator, current: _ResumablePass) -> Iterator:
        with _drawing_from(None):
            current.mark("first batch", with_sources=not current.continues)
        yield from batches

    def _count(self, batches: Iterator) -> Iterator:
        for batch in batches:
            self._resumed_from = None
            self._taken += 1
            self._step += 1
            yield batch

    @property
    def is_stateful(self) -> bool:
        return isinstance(self._loader, _Stateful)

    def _layout(self) -> dict[str, Any]:
        """How the ranks share the loader's batches. A stream that has yet to show that is taken to be dealt."""
        shared = self._shared
        return {
            "ranks": 1 if shared is None else shared._ranks.size,
            "is dealt": shared is None or shared._is_dealt or getattr(shared, "_is_sharded", True) is None,
            "batch size": getattr(self._given, "batch_size", None) or 1,
        }

    def save(self, unused: int) -> dict[str, Any]:
        """``unused`` of the batches that have been taken are to be given again."""
        if self._resumed_from is not None:
            return self._resumed_from
        current, shared = self._sources.current, self._shared
        saved = {**self.read(), "layout": self._layout(), "start": current.start, "skipped": current.skipped}
        saved.update(taken=max(0, self._taken - unused), step=max(0, self._step - unused), has_ended=current.has_ended)
        saved["findings"] = {name: getattr(shared, name) for name in _FINDINGS if hasattr(type(shared), "_is_sharded")}
        if self.is_stateful and not unused and not getattr(shared, "_talks", False):
            saved["state"] = copy.deepcopy(self._loader.state_dict())
            if current.streams is not None:
                with _drawing_from(current.streams):
                    saved["streams"] = _host_states()
        return saved

    def resume_between_passes(self, saved: dict[str, Any], batches: int) -> None:
        self._drop_early_pass(saved)
        if "state" in saved and saved["layout"] == self._layout():
            self._loader.load_state_dict(saved["state"])
            iter(self._reader)  # takes up the old pass, so that the next call begins a new one
            if isinstance(self._reader, DataLoader):
                self._reader._iterator = None
        self.write(saved, batches)

    def resume(self, saved: dict[str, Any], batches: int) -> None:
        """The next pass is the rest of the saved one."""
        start = dict(saved["start"])
        if not start["was open"]:  # otherwise this process has opened the same pass, to learn the loader's length
            self._drop_early_pass(saved)
        self.write(saved, batches, repeats_pass=True)
        old, new = saved["layout"], self._layout()
        continues = "state" in saved and old == new
        if continues:
            self._loader.load_state_dict(saved["state"])
        elif "state" in start and self.is_stateful:
            self._loader.load_state_dict(start["state"])
        used = saved["skipped"] + saved["taken"] * (old["ranks"] if old["is dealt"] else 1)
        skipped = saved["skipped"] if continues else used if old == new else self._convert(used, old, new, start)
        self._next = _ResumablePass(self._sources, start, skipped, continues)
        self._next.first_step, self._taken = saved["step"], saved["taken"] if continues else 0
        if continues:
            self._resumed_from = saved
            self._next.saved_streams, self._next.has_ended = saved.get("streams"), saved["has_ended"]

    def _drop_early_pass(self, saved: dict[str, Any]) -> None:
        if hasattr(type(self._shared), "_opened"):
            vars(self._shared).update(saved["findings"], _opened=None)

    def _convert(self, used: int, old: dict[str, Any], new: dict[str, Any], start: dict[str, Any]) -> int:
        """For another number of ranks, or another batch size."""
        old_rows, new_rows = (its["batch size"] * (1 if its["is dealt"] else its["ranks"]) for its in (old, new))
        skipped, repeated = divmod(used * old_rows, new_rows)
        is_dealt = old["is dealt"] and new["is dealt"]
        if not is_dealt or (old_rows != new_rows and _is_stream(self._given)):
            start.pop("indices", None)
            start.pop("batch", None)
        has_same_order = "indices" in start or _is_stream(self._given)
        if used and (repeated or not (has_same_order if is_dealt else _has_distributed_sampler(self._given))):
            rank_zero_warn(
                f"This epoch began with a batch size of {old['batch size']} on {old['ranks']} ranks. With"
                f" {new['batch size']} on {new['ranks']}, its loader can't go on at the same row, so the rest of the"
                " epoch may repeat or miss rows. Resume as before, or from the end of an epoch."
            )
        return skipped

    def steps_done(self, length: Optional[int]) -> int:
        """In an epoch of ``length`` steps that is about to be resumed with another layout."""
        assert self._next is not None
        layout, skipped = self._layout(), self._next.skipped
        if not layout["is dealt"]:
            return skipped
        if length is None or length != sized_len(self._loader) or self._shared is None:
            return skipped // layout["ranks"]
        left = (len(self._given) - skipped) / layout["ranks"]
        return length - (math.floor(left) if self._shared._drops_last() else math.ceil(left))


class _Closed:
    """Stands in for a loader that must not be read before its place is known."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator:
        return iter(())


class _Bookmarks:
    """Those of all training loaders. Made just before the Trainer first reads them."""

    def __init__(self, loop: "pl.loops._FitLoop", is_closed: bool) -> None:
        self._loop, self.is_closed = loop, is_closed
        combined: Any = loop._combined_loader
        self._combined, self._each = combined, list(map(_Bookmark, combined.flattened))
        self._ended: list[bool] = []  # the loaders that have started again in the epoch that is being resumed

    def __reduce__(self) -> tuple:
        return type(None), ()  # they are of no use without the iterators

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Around the start of an epoch's iterator."""
        stand_ins = list(map(_Closed, self._combined.flattened)) if self.is_closed else self._each
        with _overriding(self._combined, _flattened=stand_ins):
            yield
        if self._ended:
            self._combined._iterator._consumed, self._ended = self._ended, []

    def save(self, in_step: bool) -> dict[str, Any]:
        """The Trainer reads a batch ahead if the loaders have no length. It is saved if no loader can give it again."""
        waiting, held = getattr(self._loop._data_fetcher, "batches", []), None
        if any(each.is_stateful for each in self._each) and not in_step:
            with suppress(TypeError):
                held = _to_plain(waiting)
        unused = in_step + (len(waiting) if held is None else 0)
        ended = getattr(self._combined._iterator, "_consumed", [])
        return {"each": [each.save(unused) for each in self._each], "held": held, "ended": list(ended)}

    def resume_between_epochs(self, saved: dict[str, Any], batches: int, are_new: bool) -> None:
        self.is_closed = False
        for each, its in zip(self._each, saved["each"]):
            if are_new:
                each._sources.write(its["sources"])
            else:
                each.resume_between_passes(its, batches)

    def resume(self, saved: dict[str, Any], batches: int, held: list) -> Optional[int]:
        """Opens the rest of the epoch. If the ranks now share it differently, returns how many steps count as done."""
        fetcher: Any = self._loop._data_fetcher
        self.is_closed, self._ended = False, saved["ended"]
        is_same = all(_is_same_layout(each, its) for each, its in zip(self._each, saved["each"]))
        for each, its in zip(self._each, saved["each"]):
            _set_sampler_epoch(each._loader, self._loop.epoch_progress.current.processed)
            each.resume(its if is_same else {**its, "taken": max(0, its["taken"] - len(held))}, batches)
        done = None if is_same else max(each.steps_done(fetcher.length) for each in self._each)
        with _overriding(fetcher, prefetch_batches=0) if held and is_same else nullcontext():
            iter(fetcher)
        if held and is_same:
            fetcher.batches[:0] = held
            fetcher.fetched += len(held)
        return done


def _is_same_layout(bookmark: _Bookmark, saved: dict[str, Any]) -> bool:
    layout = bookmark._layout()
    return all(saved["layout"][name] == layout[name] for name in ("ranks", "batch size"))
