import functools
import weakref
from contextlib import AbstractContextManager
from typing import Any, Callable, Optional, Union

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLACheckpointIO, XLAPrecision
from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.strategy import _BackwardSyncControl
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.replicas import _Owners, _replicated_weights
from lightning.fabric.utilities.xla.gradients import (
    _accumulating_gradients,
    _average_gradients,
    _on_averaged_gradients,
    _when_backward_ends,
)
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    def __init__(
        self,
        accelerator: Optional[Accelerator] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[XLACheckpointIO] = None,
        precision: Optional[XLAPrecision] = None,
        sync_module_states: bool = True,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision, sync_module_states
        )
        self._backward_sync_control = _XLABackwardSyncControl(self._after_backward)  # type: ignore[assignment]

    def _after_backward(self, owners: _Owners) -> None:
        _average_gradients(owners, after_backward=True)

    @override
    def setup_module(self, module: Module) -> Module:
        self._backward_sync_control.watch(module)  # type: ignore[union-attr]
        return original(XLAStrategy.setup_module)(self, module)

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        self._backward_sync_control.watch(optimizer)  # type: ignore[union-attr]
        return optimizer

    @override
    def clip_gradients_norm(
        self,
        module: Module,
        optimizer: Optimizer,
        max_norm: Union[float, int],
        norm_type: Union[float, int] = 2.0,
        error_if_nonfinite: bool = True,
    ) -> Tensor:
        import torch_xla.core.xla_model as xm

        with _on_averaged_gradients(optimizer):
            if error_if_nonfinite:  # this reads the norm, which would run the all-reduce once more
                xm.mark_step()
            return super().clip_gradients_norm(module, optimizer, max_norm, norm_type, error_if_nonfinite)

    @override
    def clip_gradients_value(self, module: Module, optimizer: Optimizer, clip_val: Union[float, int]) -> None:
        with _on_averaged_gradients(optimizer):
            super().clip_gradients_value(module, optimizer, clip_val)


class _XLABackwardSyncControl(_BackwardSyncControl):
    """Hooks into autograd, so that a plain ``loss.backward()`` is covered too."""

    def __init__(self, after_backward: Callable[[_Owners], None]) -> None:
        self._after_backward = after_backward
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
        if self._reached and not _context.accumulates_gradients:
            reached, self._reached = sorted(self._reached.items()), {}
            self._after_backward({f"{type(owner).__name__} (set up as no. {place})": owner for place, owner in reached})
