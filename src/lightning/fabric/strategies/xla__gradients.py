from typing import Optional, Union

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLACheckpointIO, XLAPrecision
from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.gradients import (
    _average_gradients,
    _on_averaged_gradients,
    _Owners,
    _XLABackwardSyncControl,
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
