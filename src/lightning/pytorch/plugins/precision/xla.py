from contextlib import AbstractContextManager
from typing import Any

from torch.nn import Module
from typing_extensions import override

from lightning.fabric.plugins.precision.xla import _PRECISION_INPUT
from lightning.fabric.plugins.precision.xla_dtype import (
    _convert_floats,
    _convert_module,
    _creation_context,
    _forward_context,
    _is_true_half,
    _resolve_precision,
)
from lightning.pytorch.plugins.precision import xla as upstream
from lightning_tpu.graft import Amend


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    """
    Args:
        precision: Full precision (32-true), half precision (16-true, bf16-true) or mixed precision (bf16-mixed).
            16-mixed runs as bf16-mixed.
    """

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
