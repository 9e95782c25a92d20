"""Batch, instance, group and layer normalization."""

from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.kernels.call import _Call
from lightning.fabric.utilities.kernels.host import _overwrite

_Normalized = tuple[Tensor, Tensor, Tensor]  # the output, the mean, and the inverse of the deviation


def _updates_statistics(training: bool, running_mean: Optional[Tensor], **_: Any) -> bool:
    return training and running_mean is not None


def _with_running_statistics(
    call: _Call,
    input: Tensor,
    weight: Optional[Tensor],
    bias: Optional[Tensor],
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    **_: Any,
) -> _Normalized:
    """The runtime normalizes, and never sees the statistics that it would update."""
    output, mean, inverse_deviation = torch.native_batch_norm(input, weight, bias, None, None, True, momentum, eps)
    count = input.numel() // input.shape[1]
    variance = (inverse_deviation.float().square().reciprocal() - eps).clamp(min=0) * (count / max(count - 1, 1))
    for running, current in ((running_mean, mean), (running_var, variance)):
        _overwrite(running, running.float().lerp(current.float(), momentum))
    return output, mean, inverse_deviation


def _measures_in_float32(input: Tensor, training: bool = True, **_: Any) -> bool:
    return training and input.dtype == torch.float32 and input.numel() > 0


def _around_first_value(call: _Call, input: Tensor, **arguments: Any) -> _Normalized:
    """The runtime's variance is a mean of squares less the square of a mean, which cancel for values far from 0.

    Subtracting one of a group's values from all of them changes only its mean.

    """
    if "normalized_shape" in arguments:
        groups, axes = input, range(input.ndim - len(arguments["normalized_shape"]), input.ndim)
    elif "group" in arguments:
        groups, axes = input.reshape(arguments["N"], arguments["group"], -1), range(2, 3)
    else:
        groups, axes = input, (0, *range(2, input.ndim))  # type: ignore[assignment]
    first = groups
    for axis in (axis for axis in axes if groups.shape[axis] > 1):
        first = first.narrow(axis, 0, 1)
    centered = groups - first
    output, mean, inverse_deviation = call.proceed(input=centered if groups is input else centered.reshape(input.shape))
    return output, mean + first.reshape(mean.shape), inverse_deviation
