"""Batch normalization over all ranks, from operations that any device has."""

from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_Gather = Callable[[Tensor], Tensor]  # stacks the tensors of all ranks, and passes gradients back


class _SharedStatistics(TorchFunctionMode):
    """Around a layer's ``forward``, which may do more than normalize."""

    def __init__(self, gather: _Gather) -> None:
        super().__init__()
        self._gather = gather

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Optional[dict] = None) -> Any:
        if func is torch.nn.functional.batch_norm:  # which passes on all arguments, the last five by name
            names = ("input", "running_mean", "running_var")
        elif func is torch.batch_norm:
            names = ("input", "weight", "bias", "running_mean", "running_var", "training", "momentum", "eps")  # type: ignore[assignment]
        else:
            return func(*args, **kwargs or {})
        given = {**dict(zip(names, args)), **(kwargs or {})}
        return _normalize(self._gather, **given) if given["training"] else func(*args, **kwargs or {})


def _normalize(
    gather: _Gather,
    input: Tensor,
    running_mean: Optional[Tensor],
    running_var: Optional[Tensor],
    weight: Optional[Tensor],
    bias: Optional[Tensor],
    momentum: float,
    eps: float,
    **_: Any,
) -> Tensor:
    values = input.float()
    dims = [0, *range(2, input.dim())]
    own_mean = values.mean(dims, keepdim=True)
    own_variance = (values - own_mean).square().mean(dims, keepdim=True)
    own_count = torch.full_like(own_mean, input.numel() // input.shape[1])
    means, variances, counts = gather(torch.stack([own_mean, own_variance, own_count])).unbind(1)
    count = counts.sum(0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count

    with torch.no_grad():
        for running, current in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            if running is not None:
                running += (momentum * (current.flatten() - running)).to(running.dtype)

    result = (values - mean) * torch.rsqrt(variance + eps)
    result = result if weight is None else result * weight.view_as(mean)
    return (result if bias is None else result + bias.view_as(mean)).to(input.dtype)
