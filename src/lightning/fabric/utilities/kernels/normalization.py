"""Batch normalization, which also serves instance normalization."""

from typing import Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.patches.operators import _Call


def _with_running_statistics(
    call: _Call,
    input: Tensor,
    weight: Optional[Tensor],
    bias: Optional[Tensor],
    running_mean: Optional[Tensor],
    running_var: Optional[Tensor],
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The runtime normalizes, and never sees the statistics that it would update."""
    if not training or running_mean is None or running_var is None:
        return call.proceed()
    output, mean, inverse_deviation = torch.native_batch_norm(input, weight, bias, None, None, True, momentum, eps)
    count = input.numel() // input.shape[1]
    variance = (inverse_deviation.float().square().reciprocal() - eps).clamp(min=0) * (count / max(count - 1, 1))
    for running, current in ((running_mean, mean), (running_var, variance)):
        running.copy_(running.float().lerp(current.float(), momentum))
    return output, mean, inverse_deviation
