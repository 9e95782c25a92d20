from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Literal

import torch
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.plugins.precision import xla as upstream
from lightning.fabric.plugins.precision.amp import MixedPrecision
from lightning.fabric.plugins.precision.half import HalfPrecision
from lightning.fabric.utilities.gradients import _steers_by_loss
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.dtype import (
    _convert_floats,
    _convert_module,
    _creation_context,
    _forward_context,
    _plain_precision,
    _resolve_precision,
)
from lightning.fabric.utilities.xla.gradient_copies import _drop_gradient_bases
from lightning.fabric.utilities.xla.gradients import _average_gradients
from lightning.fabric.utilities.xla.optimizers import _adapted_to_xla, _with_mean_loss
from lightning_tpu.graft import Amend, removed

_PRECISION_INPUT = Literal["32-true", "16-true", "bf16-true", "16-mixed", "bf16-mixed"]


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    """
    Args:
        precision: Full precision (32-true), half precision (16-true, bf16-true) or mixed precision (bf16-mixed).
            16-mixed runs as bf16-mixed.
    """

    def __new__(cls, precision: _PRECISION_INPUT = "32-true", *_: Any, **__: Any) -> Any:
        if cls is XLAPrecision and hasattr(torch, "tpu"):  # a script that was written for torch_xla
            return _plain_precision(precision, upstream.Precision, HalfPrecision, MixedPrecision)
        return super().__new__(cls)

    def __init__(self, precision: _PRECISION_INPUT) -> None:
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
        return data if self.precision == "32-true" else _convert_floats(data, self._desired_dtype)

    @override
    def convert_output(self, data: Any) -> Any:
        return data if self.precision == "32-true" else _convert_floats(data, torch.get_default_dtype())

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        import torch_xla.core.xla_model as xm

        _drop_gradient_bases([optimizer])
        if "closure" in kwargs and _steers_by_loss(type(optimizer)):
            kwargs["closure"] = partial(_with_mean_loss, kwargs["closure"])
        with _adapted_to_xla(optimizer):
            _average_gradients({"the optimizer": optimizer})
            result = optimizer.step(**kwargs)
        xm.mark_step()
        return result

    teardown = removed  # no environment variable is left to clear
