"""Averages gradients over the XLA ranks when DDP would have, and not again unless they change."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import Module

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.replicas import _Owners, _replicated_weights
from lightning.fabric.utilities.xla.replicas import _agree_on_gradients


class _Backward(threading.local):
    # Whether a backward leaves the gradients as they are on this rank
    accumulates = False


_backward = _Backward()


def _has_changed(weight: Any) -> bool:
    return weight.grad is not None and getattr(weight.grad, "_averaged_version", None) != weight.grad._version


def _average_gradients(owners: _Owners, after_backward: bool = False) -> None:
    """Averaging twice gives the same, so a part that is averaged already may be summed with one that is not."""
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    if xr.world_size() == 1 or not (names := _replicated_weights(owners)):
        return
    changed = [weight for weight in names if _has_changed(weight)]
    if (weights := _agree_on_gradients(names, changed)) is not None:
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
    for weight in weights:
        weight.grad._averaged_version = weight.grad._version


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


def _accumulating_gradients(enabled: bool = True) -> AbstractContextManager:
    return _overriding(_backward, accumulates=enabled)


def _when_backward_ends(callback: Callable[[], None]) -> None:
    """Call this during a backward. One that is nested in another, as in reentrant checkpointing, doesn't count."""

    def on_end() -> None:
        if (outer := torch._C._current_autograd_node()) is None:
            callback()
            return
        for node, _ in outer.next_functions:
            if node is not None:
                node.register_prehook(lambda _: _when_backward_ends(callback))

    torch.autograd.Variable._execution_engine.queue_callback(on_end)


@contextmanager
def _on_averaged_gradients(optimizer: Any) -> Iterator[None]:
    """For a change that is the same on all ranks, such as clipping."""
    _average_gradients({"the optimizer": optimizer})
    yield
    for weight in _replicated_weights({"": optimizer}):
        if weight.grad is not None:
            weight.grad._averaged_version = weight.grad._version
