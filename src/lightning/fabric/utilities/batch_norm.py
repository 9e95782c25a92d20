"""Batch normalization over all ranks, from operations that any device has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _normalize(layer: Any, batch: Tensor, gather: Callable[[Tensor], Tensor]) -> Tensor:
    """``gather`` stacks the tensors of all ranks, and passes gradients back."""
    layer._check_input_dim(batch)
    values = batch.float()
    dims = [0, *range(2, batch.dim())]
    own_mean = values.mean(dims, keepdim=True)
    own_variance = (values - own_mean).square().mean(dims, keepdim=True)
    own_count = torch.full_like(own_mean, batch.numel() // batch.shape[1])
    means, variances, counts = gather(torch.stack([own_mean, own_variance, own_count])).unbind(1)
    count = counts.sum(0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count

    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            share = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
            for running, current in ((layer.running_mean, mean), (layer.running_var, variance * count / (count - 1))):
                running += (share * (current.flatten() - running)).to(running.dtype)

    result = (values - mean) * torch.rsqrt(variance + layer.eps)
    if layer.affine:
        result = result * layer.weight.view_as(mean) + layer.bias.view_as(mean)
    return result.to(batch.dtype)
