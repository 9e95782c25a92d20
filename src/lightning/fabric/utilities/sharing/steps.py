"""The body of a loop over a loader that Fabric has set up."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from lightning.fabric.utilities.random_streams import _current_key, _drawing_from, _Streams
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.sharing.dealing import _count_rows, _take_rows
from lightning.fabric.utilities.sharing.loader import _SharedLoader


def _in_steps(iterate: Callable[[Any], Iterator]) -> Callable[[Any], Iterator]:
    @functools.wraps(iterate)
    def wrapper(loader: Any) -> Iterator:
        return iterate(loader) if loader._shared is None else _steps(iterate(loader), loader._shared, loader._strategy)

    return wrapper


def _steps(batches: Iterator, loader: _SharedLoader, strategy: Any) -> Iterator:
    """A loop that computes no gradients and holds no collective is taken to evaluate, and gets no row twice."""
    ranks, key, needs_all_ranks = loader._ranks, None, False
    for step, batch in enumerate(batches):
        key = key or ("step", _current_key(), loader._passes)
        if torch.is_grad_enabled():
            needs_all_ranks, strategy._has_uneven_shares = True, False
        last = loader._last_step
        if last is not None and last.number == step and not needs_all_ranks:
            strategy._has_uneven_shares = True
            if not last.own_rows and step:  # a rank with no batch at all could compute nothing
                continue
            if 0 < last.own_rows < (_count_rows(batch) or 0):
                batch = _take_rows([batch], [(0, row) for row in range(last.own_rows)])
        collectives = ranks.count_collectives()
        with _drawing_from(_Streams(*key, step), ranks.rank):
            yield batch
        needs_all_ranks |= ranks.count_collectives() != collectives


def _gather_uneven(tensor: Tensor, ranks: _Ranks, gather: Callable[[Tensor], Tensor]) -> Tensor:
    """After such a loop, the ranks' results can differ in length. They then come back as those of a single rank."""
    if len(set(ranks.gather(tensor.shape[:1], "all_gather"))) == 1:
        return gather(tensor)
    return torch.cat(ranks.gather(tensor, "all_gather")).unsqueeze(0).to(tensor.device)
