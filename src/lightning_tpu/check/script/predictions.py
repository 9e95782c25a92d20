"""Stands in for the predictions that were not made, since the code after ``predict`` expects one for each row."""

import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection


def fill_in_predictions(loop: Any) -> None:
    """Each batch of the whole loader gets the first batch's prediction, with as many rows as it has."""
    filled = set()
    for index, loader in enumerate(loop._combined_loader.flattened):
        batches = _all_batches(getattr(loader, "_loader", loader), loop.max_batches[index])
        if loop._predictions[index] and batches:
            with_rows = functools.cache(functools.partial(_resize, loop._predictions[index][0], len(batches[0])))
            loop._predictions[index] = [with_rows(len(batch)) for batch in batches]
            loop.epoch_batch_indices[index] = batches
            filled.add(index)
    if (gatherer := loop._gatherer) is not None:
        gather = gatherer._gather_loader
        gatherer._gather_loader = lambda index: (
            [(loop._predictions[index], loop.epoch_batch_indices[index])] if index in filled else gather(index)
        )


def _all_batches(loader: Any, limit: float) -> list[list[int]]:
    """The indices of every rank's batches. A stream has none."""
    if not math.isfinite(limit) or isinstance(getattr(loader, "dataset", None), torch.utils.data.IterableDataset):
        return []
    own = getattr(getattr(loader, "batch_sampler", None), "_batch_sampler", ())
    return list(itertools.islice(getattr(own, "_batches", own), int(limit)))


def _resize(prediction: Any, old: int, new: int) -> Any:
    if old == new:
        return prediction
    if type(prediction) is list and len(prediction) == old:
        return [prediction[row % old] for row in range(new)]

    def resize(value: Any) -> Any:
        return value[np.arange(new) % old] if value.shape[:1] == (old,) else value

    return apply_to_collection(prediction, (torch.Tensor, np.ndarray), resize)
