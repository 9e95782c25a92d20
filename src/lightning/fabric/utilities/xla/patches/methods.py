"""Faults of torch_xla that no kernel can reach, since PyTorch or torch_xla decides them before the dispatch."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _copy_strided_views() -> None:
    contiguous = Tensor.contiguous

    @functools.wraps(contiguous)
    def copying(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = contiguous(tensor, *args, **kwargs)
        is_shared = result is tensor and tensor.is_xla and tensor._base is not None
        return tensor.clone() if is_shared and not _as_on_cpu(tensor).is_contiguous(*args, **kwargs) else result

    Tensor.contiguous = copying  # type: ignore[method-assign,assignment]


def _as_on_cpu(view: Any) -> Tensor:
    """Takes the same view of a meta tensor, which has strides."""
    with torch._C.DisableTorchFunction():
        return view._view_func_unsafe(torch.empty(view._base.shape, dtype=view._base.dtype, device="meta"))


def _pool_dilated_windows() -> None:
    for name in ("max_pool2d", "max_pool3d"):
        pool = _by_indices(getattr(torch, name), getattr(torch._C._nn, f"{name}_with_indices"))
        torch.jit._builtins._register_builtin(pool, f"aten::{name}")
        setattr(torch, name, pool)


def _by_indices(plain: Callable[..., Tensor], with_indices: Callable[..., Any]) -> Callable[..., Tensor]:
    @functools.wraps(plain)
    def pool(
        input: Tensor, kernel_size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> Tensor:
        is_dilated = dilation != 1 and (isinstance(dilation, int) or set(dilation) != {1})
        if is_dilated and input.is_xla:
            return with_indices(input, kernel_size, stride, padding, dilation, ceil_mode)[0]
        return plain(input, kernel_size, stride, padding, dilation, ceil_mode)

    return pool


def _unroll_what_scan_refuses() -> None:
    """Importing torch_xla makes ``nn.GRU`` a subclass that runs as a scan."""
    from torch_xla.experimental.gru import GRU

    scan = GRU.forward

    @functools.wraps(scan)
    def forward(layer: Any, input: Any, hx: Any = None) -> Any:
        return (scan if isinstance(input, Tensor) and input.is_xla else GRU.__base__.forward)(layer, input, hx)

    GRU.forward = forward
