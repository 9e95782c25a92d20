"""Deals out whole prediction batches, so that putting them back in order needs no knowledge of their content."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Optional, Union

from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

import lightning.pytorch as pl
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.data import _update_dataloader


class _DealtBatches:
    """Yields the batches ``rank``, ``rank + world_size``, ... of a sampler.

    Its length is that of the whole sampler, which ``batch_idx`` and ``limit_predict_batches`` refer to.

    """

    def __init__(self, batches: Any, rank: int, world_size: int, limit: Union[int, float]) -> None:
        self._batches = batches
        self._share = (rank, None if limit == float("inf") else int(limit), world_size)

    def __iter__(self) -> Iterator:
        return itertools.islice(self._batches, *self._share)

    def __len__(self) -> int:
        return len(self._batches)


def _deal_batches(
    dataloader: DataLoader, trainer: "pl.Trainer", all_gather: Callable[[Any], Any]
) -> tuple[DataLoader, bool]:
    """Returns this rank's loader, and whether it was dealt: a batch sampler of the user's may shard by itself."""
    from lightning.pytorch.trainer.connectors.data_connector import _parse_num_batches

    whole = _update_dataloader(dataloader, dataloader.sampler, mode=RunningStage.PREDICTING)
    tracker: Optional[Any] = whole.batch_sampler
    batches = whole.sampler if tracker is None else tracker._batch_sampler
    is_custom = tracker is not None and type(batches) is not BatchSampler
    if is_custom or type(dataloader.sampler) is not SequentialSampler:
        # The order may be random, and then differ between the ranks
        batches = list(batches)
        if is_custom and len(set(all_gather(_checksum(batches)))) > 1:
            return whole, False
        batches = all_gather(batches if trainer.is_global_zero else None)[0]

    length = sized_len(batches)
    total = float("inf") if length is None else length
    limit = _parse_num_batches(RunningStage.PREDICTING, total, trainer.limit_predict_batches)
    dealt = _DealtBatches(batches, trainer.global_rank, trainer.world_size, limit)
    if tracker is None:
        return _update_dataloader(dataloader, dealt, mode=RunningStage.PREDICTING), True
    tracker._batch_sampler = dealt
    return whole, True


def _checksum(batches: list) -> int:
    """The same for the same indices, in any order and grouping."""
    return sum(zlib.crc32(repr(index).encode()) for batch in batches for index in batch)
