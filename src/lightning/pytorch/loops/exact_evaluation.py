"""Evaluation without padding, in which ranks get different numbers of batches."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from torch.utils.data import DistributedSampler

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.board import _without_collectives
from lightning.fabric.utilities.xla.objects import _gather_objects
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


def _step_context(dataloader: Any, batch_idx: int) -> AbstractContextManager:
    """Turns a collective in a step that some ranks don't run into an error, where it would hang."""
    batch_sampler = getattr(dataloader, "batch_sampler", None)
    sampler = getattr(dataloader if batch_sampler is None else batch_sampler, "sampler", None)
    if not isinstance(sampler, _UnpaddedSampler):
        return nullcontext()
    batches = sampler.fewest_rows / getattr(batch_sampler, "batch_size", 1)
    if batch_idx < (math.floor(batches) if getattr(batch_sampler, "drop_last", False) else math.ceil(batches)):
        return nullcontext()
    return _without_collectives(
        f"With `XLAStrategy(pad_eval=False)`, only some ranks have batch {batch_idx}. Move the call to the end of the"
        " epoch, or use `pad_eval=True`."
    )


def _align_results(trainer: "pl.Trainer") -> None:
    """Gives every rank the logged values of all, in one order, so that they reduce the same ones at the epoch's end."""
    results = trainer._results
    assert results is not None
    own = {
        key: (replace(item.meta, _sync=replace(item.meta.sync, fn=None)), item.is_tensor)
        for key, item in results.valid_items()
        if item.meta.sync.should or not item.is_tensor
    }
    ranks = _gather_objects(own, "alignment of logged values") or []
    for key, (meta, is_tensor) in {key: entry for rank in ranks for key, entry in rank.items()}.items():
        item = results.pop(key, None)
        if key not in own:  # it starts from the value that changes no reduction
            meta.sync = replace(meta.sync, fn=trainer.strategy.reduce)
            item = _ResultMetric(meta, is_tensor).to(trainer.strategy.root_device)
            item._update_count = 1
            if not is_tensor:
                item.value = trainer.lightning_module.get_submodule(meta.metric_attribute)
        results[key] = item
