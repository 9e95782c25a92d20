"""Deals out whole prediction batches, so that putting them back in order needs no knowledge of their content."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any, Optional, Union

from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

import lightning.pytorch as pl
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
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


def _is_dealt(dataloader: Any) -> bool:
    loader = getattr(dataloader, "_loader", dataloader)
    batches = getattr(getattr(loader, "batch_sampler", None), "_batch_sampler", getattr(loader, "sampler", None))
    return isinstance(batches, _DealtBatches)


def _deal_batches(dataloader: DataLoader, trainer: "pl.Trainer") -> DataLoader:
    """This rank's loader. A batch sampler of the user's is left alone if it shards by itself."""
    whole = _update_dataloader(dataloader, dataloader.sampler, mode=RunningStage.PREDICTING)
    tracker: Optional[Any] = whole.batch_sampler
    batches = whole.sampler if tracker is None else tracker._batch_sampler
    is_custom = tracker is not None and type(batches) is not BatchSampler
    if is_custom or type(dataloader.sampler) is not SequentialSampler:
        # The order may be random, and then differ between the ranks
        batches = list(batches)
        if is_custom and len(set(trainer.strategy._gather_objects(_checksum(batches), "comparison of batches"))) > 1:
            return whole
        batches = trainer.strategy._gather_objects(batches if trainer.is_global_zero else None, "order of batches")[0]

    limit = trainer._data_connector._prediction_limit(batches)
    dealt = _DealtBatches(batches, trainer.global_rank, trainer.world_size, limit)
    if tracker is None:
        return _update_dataloader(dataloader, dealt, mode=RunningStage.PREDICTING)
    tracker._batch_sampler = dealt
    return whole


def _fill_progress_bar(trainer: "pl.Trainer", batch_idx: int, dataloader_idx: int) -> None:
    """Rank 0's bar counts all ranks' batches, and would stop at the last one that rank 0 runs."""
    bar, total = trainer.progress_bar_callback, trainer.num_predict_batches[dataloader_idx]
    for cls in (TQDMProgressBar, RichProgressBar):  # without the hook of a subclass, which may expect a batch
        if isinstance(bar, cls) and trainer.is_global_zero and batch_idx + trainer.world_size >= total:
            cls.on_predict_batch_end(bar, trainer, trainer.lightning_module, None, None, total - 1, dataloader_idx)  # type: ignore[arg-type]


def _checksum(batches: list) -> int:
    """The same for the same indices, in any order and grouping."""
    return sum(zlib.crc32(repr(index).encode()) for batch in batches for index in batch)
