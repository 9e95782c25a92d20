"""How the XLA precision plugins of Fabric and Trainer give tensors their type.

Nothing here is process-wide, since a process can hold two ranks, and each rank's loader runs in a thread beside it.

"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from lightning.fabric.plugins.precision.utils import _convert_fp_tensor
from lightning.fabric.utilities.rank_zero import rank_zero_warn

_DTYPES = {
    "32-true": torch.float32,
    "16-true": torch.float16,
    "bf16-true": torch.bfloat16,
    "bf16-mixed": torch.bfloat16,
}
_FACTORY_NAMES = "arange as_tensor empty eye full linspace logspace ones rand randn tensor zeros"
_FACTORIES = frozenset(getattr(torch, name) for name in _FACTORY_NAMES.split())


def _resolve_precision(precision: str) -> tuple[Any, torch.dtype]:
    """The precision that will be used for the one asked for, and the type that it computes in."""
    if precision == "16-mixed":
        rank_zero_warn("TPUs have no float16 arithmetic, so `precision='16-mixed'` runs as `precision='bf16-mixed'`.")
        precision = "bf16-mixed"
    if precision not in _DTYPES:
        raise ValueError(
            f"`precision={precision!r})` is not supported in XLA. Choose one of: {', '.join(map(repr, _DTYPES))}."
        )
    return precision, _DTYPES[precision]


def _is_true_half(precision: str) -> bool:
    return precision in ("16-true", "bf16-true")


def _convert_module(module: Module, precision: str) -> Module:
    return module.to(dtype=_DTYPES[precision]) if _is_true_half(precision) else module


def _convert_floats(data: Any, dtype: torch.dtype) -> Any:
    return apply_to_collection(data, Tensor, _convert_fp_tensor, dst_type=dtype)


def _creation_context(precision: str) -> AbstractContextManager:
    return _DefaultDtype(_DTYPES[precision]) if _is_true_half(precision) else nullcontext()


def _forward_context(precision: str) -> AbstractContextManager:
    return torch.autocast("xla", torch.bfloat16) if precision == "bf16-mixed" else _creation_context(precision)


class _DefaultDtype(TorchFunctionMode):
    """Does for the calling thread what ``torch.set_default_dtype`` does for the process."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: Optional[dict[str, Any]] = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func not in _FACTORIES or kwargs.get("dtype") is not None or "out" in kwargs:
            return result
        if result.dtype != torch.get_default_dtype() or any(hasattr(argument, "dtype") for argument in args):
            return result
        return result.detach().to(self._dtype).requires_grad_(result.requires_grad)


def _plain_precision(precision: str, full: type, half: type, mixed: type) -> Any:
    """The plugin of that precision for any other device. The connector gives a mixed one its device."""
    if precision.endswith("-mixed"):
        return mixed(precision, "cpu")
    return full() if _resolve_precision(precision)[0] == "32-true" else half(precision)
