"""Averages gradients after each backward, where the caller of that backward names neither module nor optimizer."""

import functools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.hooks import RemovableHandle
from typing_extensions import override

from lightning.fabric.strategies.strategy import _BackwardSyncControl
from lightning.fabric.utilities.gradients import _accumulating_gradients, _backward, _when_backward_ends
from lightning.fabric.utilities.replicas import _Owners, _replicated_weights


class _AveragingSyncControl(_BackwardSyncControl):
    """Hooks into autograd, so that a plain ``loss.backward()`` is covered too.

    ``finish`` gets the modules and optimizers that a backward has reached.

    """

    def __init__(self, finish: Callable[[_Owners], None]) -> None:
        self._finish = finish
        self._count = 0
        self._reached: dict[int, Any] = {}  # by their place in the order of setup
        self._last_backward = -1

    @override
    def no_backward_sync(self, module: Module, enabled: bool) -> AbstractContextManager:
        return _accumulating_gradients(enabled)

    def watch(self, owner: Any) -> list[RemovableHandle]:
        """Averages the gradients of a module or optimizer after each backward that reaches it."""
        torch.autograd.set_multithreading_enabled(False)  # autograd's own threads would not know the rank
        self._count += 1
        hook, handles = functools.partial(self._on_gradient, self._count, weakref.ref(owner)), []
        for weight in _replicated_weights({"": owner}):
            if weight.is_leaf and (weight.is_floating_point() or weight.is_complex()):
                is_trained = weight.requires_grad  # a frozen one takes no hook, but keeps it for when it is unfrozen
                handles.append(weight.requires_grad_().register_post_accumulate_grad_hook(hook))
                weight.requires_grad_(is_trained)
        return handles

    def _on_gradient(self, place: int, reference: weakref.ref, _: Tensor) -> None:
        if (owner := reference()) is not None:
            self._reached[place] = owner
        if self._last_backward != torch._C._current_graph_task_id():
            self._last_backward = torch._C._current_graph_task_id()
            _when_backward_ends(self._on_end)

    def _on_end(self) -> None:
        if self._reached and not _backward.accumulates:
            reached, self._reached = sorted(self._reached.items()), {}
            self._finish({f"{type(owner).__name__} (set up as no. {place})": owner for place, owner in reached})
