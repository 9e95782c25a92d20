"""Iterables, which no sampler can share between the ranks."""

import functools
import hashlib
import io
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Optional

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from lightning.fabric.utilities.data import _auto_add_worker_init_fn
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.seed import pl_worker_init_function
from lightning.fabric.utilities.tensor_pickler import _is_local_code, _TensorPickler
from lightning.fabric.utilities.types import _Stateful

_SWITCH = (
    "Pass `XLAStrategy(sharded_streams=True)` if each rank is given its own part, or `sharded_streams=False` to have"
    " the batches of an iterable dealt out to the ranks. A dataset's attribute `sharded_stream` does so for it alone."
)


def _checked(name: str, value: Any, may_be_none: bool = True) -> Any:
    if not isinstance(value, bool) and (value is not None or not may_be_none):
        raise TypeError(
            f"`{name}` should be {'True, False or None' if may_be_none else 'True or False'}. Got {value!r}."
        )
    return value


def _is_stream(loader: Any) -> bool:
    return not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset)


def _is_sharded(loader: Any, default: Optional[bool]) -> Optional[bool]:
    """Whether each rank gets its own part from ``loader``, or ``None`` if nothing says."""
    samplers = (getattr(owner, "sampler", None) for owner in (loader, getattr(loader, "batch_sampler", None)))
    if isinstance(loader, _DealtStream) or any(isinstance(sampler, DistributedSampler) for sampler in samplers):
        return True
    owners = (getattr(loader, "dataset", None), loader)
    answers = [*(_checked("sharded_stream", getattr(owner, "sharded_stream", None)) for owner in owners), default]
    answer = next((answer for answer in answers if answer is not None), None)
    return answer if answer or _is_stream(loader) else None  # a sampler of the user's may shard


class _NamingPickler(_TensorPickler):
    def reducer_override(self, obj: Any) -> Any:
        return (str, (obj.__qualname__,)) if _is_local_code(obj) else super().reducer_override(obj)


def _fingerprint(batch: Any) -> Optional[bytes]:
    """The same for equal batches on different ranks, or ``None`` for one that can't be pickled."""
    data = io.BytesIO()
    try:
        _NamingPickler(data, protocol=5).dump(batch)
    except Exception:
        return None
    return hashlib.sha256(data.getbuffer()).digest()


class _DealtStream:
    """Stands in for a loader that is the same on every rank, and yields ``share`` of it."""

    def __init__(self, loader: Any, share: Any) -> None:
        self.sampler = share  # where the loops look for how a loader is shared
        for name in ("dataset", "batch_size", "num_workers"):
            if hasattr(loader, name):
                setattr(self, name, getattr(loader, name))
        if isinstance(loader, _Stateful):
            self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict
        # The workers of all ranks must shuffle alike
        _auto_add_worker_init_fn(loader, rank=0)
        if getattr(getattr(loader, "worker_init_fn", None), "func", None) is pl_worker_init_function:
            loader.worker_init_fn = functools.partial(pl_worker_init_function, rank=0)

    def __iter__(self) -> Iterator:
        return iter(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


class _EqualShare:
    """One batch of each round. The last round is filled from the first, as ``DistributedSampler`` does with rows.

    A rank reads a whole round before it yields, so all know where the stream ends, and all have the same state.

    """

    def __init__(self, batches: Iterable, rank: int, world_size: int, advice: Optional[str] = None) -> None:
        self._batches, self._rank, self._world_size, self._advice = batches, rank, world_size, advice

    def __len__(self) -> int:
        return math.ceil(len(self._batches) / self._world_size)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator:
        batches = iter(self._batches)
        first = current = list(itertools.islice(batches, self._world_size))
        rounds = 0
        while len(current) == self._world_size:
            yield current[self._rank]
            current = list(itertools.islice(batches, self._world_size))
            rounds += 1
        if current:
            yield from self._last_round(current, first, rounds)[self._rank : self._rank + 1]

    def _last_round(self, last: list, first: list, full_rounds: int) -> list:
        missing = self._world_size - len(last)
        if self._advice is not None:
            rank_zero_warn(
                f"The {full_rounds * self._world_size + len(last)} batches of this iterable count as"
                f" {(full_rounds + 1) * self._world_size}, because some are repeated to give the {self._world_size}"
                f" ranks equal shares. {self._advice}"
            )
        return [*last, *itertools.islice(itertools.cycle(first), missing)]


def _deal_equally(loader: Any, rank: int, world_size: int) -> _DealtStream:
    """For Fabric, which can't tell whether the batches are for training or for a metric."""
    return _DealtStream(loader, _EqualShare(loader, rank, world_size, "A metric over it counts those twice."))
