"""Averages gradients after each backward in Fabric, which sees neither the module nor the optimizer at that time."""

import functools
import weakref
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies.strategy import _BackwardSyncControl
from lightning.fabric.utilities.replicas import _replicated_weights
from lightning.fabric.utilities.xla.buffers import _broadcast_buffers
from lightning.fabric.utilities.xla.gradients import (
    _accumulating_gradients,
    _average_gradients,
    _backward,
    _when_backward_ends,
)


class _XLABackwardSyncControl(_BackwardSyncControl):
    """Hooks into autograd, so that a plain ``loss.backward()`` is covered too."""

    def __init__(self) -> None:
        self._count = 0
        self._reached: dict[int, Any] = {}  # by their place in the order of setup
        self._last_backward = -1

    @override
    def no_backward_sync(self, module: Module, enabled: bool) -> AbstractContextManager:
        return _accumulating_gradients(enabled)

    def watch(self, owner: Any) -> None:
        """Averages the gradients of a module or optimizer after each backward that reaches it."""
        torch.autograd.set_multithreading_enabled(False)  # autograd's own threads would not know the rank
        self._count += 1
        hook = functools.partial(self._on_gradient, self._count, weakref.ref(owner))
        for weight in _replicated_weights({"": owner}):
            if weight.is_leaf and (weight.is_floating_point() or weight.is_complex()):
                is_trained = weight.requires_grad  # a frozen one takes no hook, but keeps it for when it is unfrozen
                weight.requires_grad_().register_post_accumulate_grad_hook(hook)
                weight.requires_grad_(is_trained)

    def _on_gradient(self, place: int, reference: weakref.ref, _: Tensor) -> None:
        if (owner := reference()) is not None:
            self._reached[place] = owner
        if self._last_backward != torch._C._current_graph_task_id():
            self._last_backward = torch._C._current_graph_task_id()
            _when_backward_ends(self._finish)

    def _finish(self) -> None:
        if not self._reached or _backward.accumulates:
            return
        reached, self._reached = sorted(self._reached.items()), {}
        owners = {f"{type(owner).__name__} (set up as no. {place})": owner for place, owner in reached}
        for owner in owners.values():
            if isinstance(owner, Module):
                _broadcast_buffers(owner)
        _average_gradients(owners, after_backward=True)
