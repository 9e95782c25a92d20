from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Callable, Union

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins.precision.xla import _PRECISION_INPUT
from lightning.fabric.utilities.gradients import _backward, _has_changed, _on_averaged_gradients, _steers_by_loss
from lightning.fabric.utilities.types import Optimizable, Steppable
from lightning.fabric.utilities.xla.dtype import (
    _convert_floats,
    _convert_module,
    _creation_context,
    _forward_context,
    _is_true_half,
    _plain_precision,
    _resolve_precision,
)
from lightning.fabric.utilities.xla.gradient_copies import _drop_gradient_bases
from lightning.fabric.utilities.xla.gradients import _average_gradients
from lightning.fabric.utilities.xla.optimizers import _adapted_to_xla, _with_mean_loss
from lightning.fabric.utilities.xla.replicas import _refuse_norm_of_shards
from lightning.pytorch.plugins.precision import xla as upstream
from lightning.pytorch.plugins.precision.amp import MixedPrecision
from lightning.pytorch.plugins.precision.half import HalfPrecision
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_tpu.graft import Amend, removed


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    """
    Args:
        precision: Full precision (32-true), half precision (16-true, bf16-true) or mixed precision (bf16-mixed).
            16-mixed runs as bf16-mixed.
    """

    # Whether a backward has averaged the gradients, and no hook has seen them since
    _has_just_averaged = False

    def __new__(cls, precision: _PRECISION_INPUT = "32-true", *_: Any, **__: Any) -> Any:
        if cls is XLAPrecision and hasattr(torch, "tpu"):  # a script that was written for torch_xla
            return _plain_precision(precision, upstream.Precision, HalfPrecision, MixedPrecision)
        return super().__new__(cls)

    def __init__(self, precision: _PRECISION_INPUT = "32-true") -> None:
        if not upstream._XLA_AVAILABLE:
            raise ModuleNotFoundError(str(upstream._XLA_AVAILABLE))
        self.precision, self._desired_dtype = _resolve_precision(precision)

    @override
    def convert_module(self, module: Module) -> Module:
        return _convert_module(module, self.precision)

    @override
    def tensor_init_context(self) -> AbstractContextManager:
        return _creation_context(self.precision)

    @override
    def module_init_context(self) -> AbstractContextManager:
        return _creation_context(self.precision)

    @override
    def forward_context(self) -> AbstractContextManager:
        return _forward_context(self.precision)

    @override
    def convert_input(self, data: Any) -> Any:
        return _convert_floats(data, self._desired_dtype) if _is_true_half(self.precision) else data

    @override
    def post_backward(self, tensor: Tensor, module: "pl.LightningModule") -> Tensor:  # type: ignore[override]
        _drop_gradient_bases(module.trainer.optimizers)
        self._average_after_backward(module)
        return super().post_backward(tensor, module)

    def _average_after_backward(self, module: "pl.LightningModule") -> None:
        import torch_xla.core.xla_model as xm

        trainer = module.trainer
        if trainer.world_size > 1 and not _backward.accumulates:
            _average_gradients(trainer.strategy._weight_owners(), after_backward=True)  # type: ignore[attr-defined]
            trainer.strategy._sync_buffers(statistics=False)
            hooks = [(module, pl.LightningModule), *((callback, pl.Callback) for callback in trainer.callbacks)]
            self._has_just_averaged = not any(is_overridden("on_after_backward", *hook) for hook in hooks)
            if not self._has_just_averaged:
                xm.mark_step()  # so that one rank can read a gradient alone

    @override
    def clip_gradients(
        self,
        optimizer: Optimizer,
        clip_val: Union[int, float] = 0.0,
        gradient_clip_algorithm: GradClipAlgorithmType = GradClipAlgorithmType.NORM,
    ) -> None:
        if clip_val > 0:
            with _on_averaged_gradients(optimizer, _average_gradients):
                super().clip_gradients(optimizer, clip_val, gradient_clip_algorithm)

    @override
    def clip_grad_by_norm(self, optimizer: Optimizer, clip_val: Union[int, float]) -> None:
        _refuse_norm_of_shards(self.main_params(optimizer))
        super().clip_grad_by_norm(optimizer, clip_val)

    @override
    def optimizer_step(  # type: ignore[override]
        self, optimizer: Optimizable, model: "pl.LightningModule", closure: Callable[[], Any], **kwargs: Any
    ) -> Any:
        import torch_xla.core.xla_model as xm

        with _adapted_to_xla(optimizer):
            loss = super().optimizer_step(
                optimizer, model, partial(self._xla_wrap_closure, optimizer, closure), **kwargs
            )
        xm.mark_step()
        return loss

    @override
    def _wrap_closure(self, model: "pl.LightningModule", optimizer: Steppable, closure: Callable[[], Any]) -> Any:
        with_hooks = partial(super()._wrap_closure, model, optimizer, closure)
        return _with_mean_loss(with_hooks) if _steers_by_loss(type(optimizer)) else with_hooks()

    def _xla_wrap_closure(self, optimizer: Optimizable, closure: Callable[[], Any]) -> Any:
        from lightning.pytorch.loops.optimization.automatic import Closure  # the loops import this module

        self._has_just_averaged = False
        loss = closure()
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        # The loop's own closure ends with the backward, so no rank has to ask what the others have done after it
        if not (self._has_just_averaged and type(closure) is Closure) or any(map(_has_changed, weights)):
            _average_gradients({"the optimizer": optimizer})
        return loss

    teardown = removed  # no environment variable is left to clear
