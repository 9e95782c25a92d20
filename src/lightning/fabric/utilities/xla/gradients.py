"""Averages gradients over the XLA ranks when DDP would have, and not again unless they change."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies.strategy import _BackwardSyncControl
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _context


def _with_gradients(optimizers: Iterable[Any]) -> list[Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return list(dict.fromkeys(weight for group in groups for weight in group["params"] if weight.grad is not None))


def _mark_as_averaged(weights: list[Any]) -> None:
    for weight in weights:
        weight.grad._averaged_version = weight.grad._version


def _average_gradients(optimizers: Iterable[Any]) -> None:
    """Averaging twice gives the same, so a part that is averaged already may be summed with one that is not."""
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    if xr.world_size() == 1:
        return
    weights: list[Any] = _with_gradients(optimizers)
    weights = [weight for weight in weights if getattr(weight.grad, "_averaged_version", None) != weight.grad._version]
    if weights:
        # torch_xla takes the gradients from an optimizer's state, and splits them into buckets if it is set to
        xm.reduce_gradients(SimpleNamespace(__getstate__=lambda: {"param_groups": [{"params": weights}]}))
        _mark_as_averaged(weights)


def _after_backward(optimizers: Iterable[Any]) -> None:
    if not _context.accumulates_gradients:
        _average_gradients(optimizers)


def _average_after_each_backward(optimizer: Any) -> None:
    """Hooks into autograd, so that a plain ``loss.backward()`` is covered too."""
    reference, last_backward = weakref.ref(optimizer), None

    def on_gradient(_: Tensor) -> None:
        nonlocal last_backward
        if last_backward != torch._C._current_graph_task_id() and (alive := reference()) is not None:
            last_backward = torch._C._current_graph_task_id()
            torch.autograd.Variable._execution_engine.queue_callback(lambda: _after_backward([alive]))

    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.requires_grad and weight.is_leaf:
                weight.register_post_accumulate_grad_hook(on_gradient)


def _accumulating_gradients(enabled: bool = True) -> AbstractContextManager:
    return _overriding(_context, accumulates_gradients=enabled)


class _XLABackwardSyncControl(_BackwardSyncControl):
    @override
    def no_backward_sync(self, module: Module, enabled: bool) -> AbstractContextManager:
        return _accumulating_gradients(enabled)


@contextmanager
def _on_averaged_gradients(optimizer: Any) -> Iterator[None]:
    """For a change that is the same on all ranks, such as clipping."""
    _average_gradients([optimizer])
    yield
    _mark_as_averaged(_with_gradients([optimizer]))
