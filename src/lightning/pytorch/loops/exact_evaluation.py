"""Evaluation without padding, in which ranks get different numbers of batches."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch.utils.data import DistributedSampler

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultMetric


class _UnpaddedSampler:
    """Leaves out the rows that a ``DistributedSampler`` repeats.

    Its length stays that of the longest share, so that all ranks agree on limits and on whether there is any data.

    """

    def __init__(self, sampler: DistributedSampler) -> None:
        self._sampler = sampler
        self.set_epoch = sampler.set_epoch
        rows = len(sampler.dataset)  # type: ignore[arg-type]
        self._own_rows = len(range(sampler.rank, rows, sampler.num_replicas))
        self.fewest_rows = rows // sampler.num_replicas

    def __iter__(self) -> Iterator:
        return itertools.islice(self._sampler, self._own_rows)

    def __len__(self) -> int:
        return len(self._sampler)


def _all_ranks_have(dataloader: Any, batch_idx: int) -> bool:
    batch_sampler = getattr(dataloader, "batch_sampler", None)
    sampler = getattr(dataloader if batch_sampler is None else batch_sampler, "sampler", None)
    if not isinstance(sampler, _UnpaddedSampler):
        return True
    batches = sampler.fewest_rows / getattr(batch_sampler, "batch_size", 1)
    return batch_idx < (math.floor(batches) if getattr(batch_sampler, "drop_last", False) else math.ceil(batches))


def _enter_uneven_step(trainer: "pl.Trainer", batch_idx: int) -> ExitStack:
    """Until the result is closed, logging does not sync, and a collective is an error where it would hang."""
    reason = (
        f"With `{type(trainer.strategy).__name__}(pad_eval=False)`, only some ranks have batch {batch_idx}. Move the"
        " call to the end of the epoch, or use `pad_eval=True`."
    )
    step = ExitStack()
    step.enter_context(trainer.strategy._without_collectives(reason))
    step.enter_context(_overriding(trainer._results, _is_uneven_step=True))
    return step


def _align_results(trainer: "pl.Trainer") -> None:
    """Gives every rank the logged values of all, in one order, so that they reduce the same ones at the epoch's end."""
    results = trainer._results
    assert results is not None
    own = {
        key: (replace(item.meta, _sync=replace(item.meta.sync, fn=None)), item.is_tensor)
        for key, item in results.valid_items()
        if item.meta.sync.should or not item.is_tensor
    }
    ranks = trainer.strategy._gather_objects(own, "alignment of logged values")
    for key, (meta, is_tensor) in {key: entry for rank in ranks for key, entry in rank.items()}.items():
        item = results.pop(key, None)
        if key not in own:  # it starts from the value that changes no reduction
            meta.sync = replace(meta.sync, fn=trainer.strategy.reduce)
            item = _ResultMetric(meta, is_tensor).to(trainer.strategy.root_device)
            item._update_count = 1
            if not is_tensor:
                item.value = trainer.lightning_module.get_submodule(meta.metric_attribute)
        results[key] = item
