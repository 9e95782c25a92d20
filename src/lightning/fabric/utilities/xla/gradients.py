"""Averages gradients over the XLA ranks when DDP would have, and not again unless they change."""

import functools
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import Module

from lightning.fabric.utilities.gradients import _agree_on_gradients, _has_changed, _note_averaged
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.replicas import _Owners, _replicated_weights
from lightning.fabric.utilities.xla.buffers import _broadcast_buffers
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning.fabric.utilities.xla.objects import _gather_objects


def _finish_backward(owners: _Owners) -> None:
    for owner in owners.values():
        if isinstance(owner, Module):
            _broadcast_buffers(owner)
    _average_gradients(owners, after_backward=True)


def _average_gradients(owners: _Owners, after_backward: bool = False) -> None:
    """Averaging twice gives the same, so a part that is averaged already may be summed with one that is not."""
    import torch_xla.core.xla_model as xm

    if not _is_replicated() or not (names := _replicated_weights(owners)):
        return
    changed = [weight for weight in names if _has_changed(weight)]
    if (weights := _agree_on_gradients(names, changed, _gather_objects)) is not None:
        _reduce(weights)
    elif changed or after_backward:
        _reduce_and_count([weight for weight in names if weight.requires_grad or _has_changed(weight)], names)
    if after_backward and all(isinstance(owner, Module) for owner in owners.values()):
        xm.mark_step()  # no optimizer will, and one rank may go on to read a weight alone


def _reduce(weights: list[Any]) -> None:
    import torch_xla.core.xla_model as xm

    for weight in weights:
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
    if weights:
        # torch_xla takes the gradients from an optimizer's state, and splits them into buckets if it is set to
        xm.reduce_gradients(SimpleNamespace(__getstate__=lambda: {"param_groups": [{"params": weights}]}))
    _note_averaged(weights)


def _reduce_and_count(weights: list[Any], names: dict[Any, str]) -> None:
    """Reduces all weights, and with them who has used each. Only a rank that lacks a gradient has to read that."""
    import torch_xla.core.xla_model as xm

    if not weights:
        return
    used = [weight.grad is not None for weight in weights]
    usage = weights[0].new_empty(len(used))
    usage.grad = torch.tensor(used, dtype=usage.dtype).to(usage.device)
    _reduce([*weights, usage])
    weights[0].grad._usage = usage  # or XLA could drop it from the all-reduce of a rank that doesn't read it
    if not all(used):
        _warn_of_read(names[weights[used.index(False)]])
        xm.mark_step()
        for weight, share in zip(weights, usage.grad.tolist()):
            if not share:
                weight.grad = None


@functools.cache
def _warn_of_read(name: str) -> None:
    rank_zero_warn(
        f"The {name} got no gradient. Each such step waits for the device, to learn whether another rank has one. If"
        " none does, freeze it with `requires_grad_(False)` or `toggle_optimizer` to save that time."
    )
