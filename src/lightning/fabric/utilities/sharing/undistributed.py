"""Takes back a script's own ``DistributedSampler``, which repeats rows and makes other batches than on one device."""

import copy
from collections.abc import Iterator
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, Sampler

from lightning.fabric.utilities.ranks import _Ranks


class _AllRows(Sampler):
    """What the given sampler is on one device."""

    def __init__(self, given: DistributedSampler) -> None:
        self._sampler: DistributedSampler = DistributedSampler(given.dataset, 1, 0, given.shuffle, given.seed)
        self.set_epoch(given.epoch)

    def __iter__(self) -> Iterator:
        return iter(self._sampler)

    def __len__(self) -> int:
        return len(self._sampler)

    def set_epoch(self, epoch: int) -> None:
        self._sampler.set_epoch(epoch)


def _undistributed(loader: Any, ranks: _Ranks) -> Any:
    """A collective. Other samplers, and one that splits the rows in another way than by rank, are left alone."""
    if not isinstance(loader, DataLoader) or type(loader.batch_sampler) not in (BatchSampler, type(None)):
        return loader
    given: Any = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if getattr(type(given), "__iter__", None) is not DistributedSampler.__iter__ or given.num_replicas != ranks.size:
        return loader
    if not all(ranks.gather(given.rank == ranks.rank, "comparison of distributed samplers")):
        return loader
    twin, sampler, batches = copy.copy(loader), _AllRows(given), loader.batch_sampler
    batches = (
        BatchSampler(sampler, batches.batch_size, batches.drop_last) if isinstance(batches, BatchSampler) else None
    )
    vars(twin).update(sampler=sampler, batch_sampler=batches, _iterator=None)
    return twin


def _is_undistributed(loader: Any) -> bool:
    """Its batches are dealt even with ``use_distributed_sampler=False``."""
    return isinstance(getattr(loader, "sampler", None), _AllRows)
