"""Averages gradients over the XLA ranks when DDP would have, and not again unless they change."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

_thread = threading.local()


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
    if not getattr(_thread, "accumulating", False):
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


@contextmanager
def _accumulating_gradients(enabled: bool = True) -> Iterator[None]:
    previous, _thread.accumulating = getattr(_thread, "accumulating", False), enabled
    try:
        yield
    finally:
        _thread.accumulating = previous


@contextmanager
def _on_averaged_gradients(optimizer: Any) -> Iterator[None]:
    """For a change that is the same on all ranks, such as clipping."""
    _average_gradients([optimizer])
    yield
    _mark_as_averaged(_with_gradients([optimizer]))
