"""Padding, pooling, convolution and upsampling."""

import math
from typing import Any, Optional

import torch.nn.functional as F
from torch import Tensor

from lightning.fabric.utilities.kernels.call import _Call
from lightning.fabric.utilities.kernels.general import _NARROW


def _crops(padding: list[int], **_: Any) -> bool:
    return min(padding) < 0


def _pad_then_crop(call: _Call, padding: list[int], grad_output: Optional[Tensor] = None, **_: Any) -> Tensor:
    """Also the gradient."""
    added, removed = [max(side, 0) for side in padding], [max(-side, 0) for side in padding]
    if grad_output is not None:
        return call.proceed(grad_output=F.pad(grad_output, removed), padding=added)
    return F.pad(call.proceed(padding=added), [-side for side in removed])


def _pool_with_divisor(
    call: _Call,
    input: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    divisor_override: int,
    **_: Any,
) -> Tensor:
    """With zeros under every window, a plain mean is the sum over the kernel's size."""
    count = 3 if "3d" in call.operator.name() else 2
    sizes, steps, sides = ((values * count)[:count] for values in (kernel_size, stride or kernel_size, padding))
    zeros: list[int] = []
    for have, want, size, step, side in zip(input.shape[-count:], call.outline().shape[-count:], sizes, steps, sides):
        zeros = [side, max((want - 1) * step + size - side - have, 0), *zeros]
    mean = call.proceed(input=F.pad(input * 1.0, zeros), padding=[0] * count, ceil_mode=False, divisor_override=None)
    return (mean * (math.prod(sizes) / divisor_override)).to(input.dtype)


def _gradient_to_indices(call: _Call, grad_output: Tensor, input: Tensor, indices: Tensor, **_: Any) -> Tensor:
    """Of a pooling that has named the position of each maximum."""
    first = -3 if "3d" in call.operator.name() else -2
    zeros = input.new_zeros(input.shape).flatten(first)
    return zeros.scatter_add(-1, indices.flatten(first), grad_output.flatten(first)).view(input.shape)


def _sums_narrow_bias(grad_output: Tensor, output_mask: list[bool], **_: Any) -> bool:
    return output_mask[2] and grad_output.dtype in _NARROW


def _bias_gradient_apart(call: _Call, grad_output: Tensor, output_mask: list[bool], **_: Any) -> tuple:
    of_input, of_weight, _of_bias = call.proceed()
    return of_input, of_weight, grad_output.sum([0, *range(2, grad_output.ndim)])


def _has_inexact_scale(
    input: Tensor,
    output_size: list[int],
    scales_h: Optional[float],
    scales_w: Optional[float],
    align_corners: bool = False,
) -> bool:
    sides = zip(input.shape[-2:], output_size, (scales_h, scales_w))
    return not align_corners and any(scale and not math.isclose(size * scale, want) for size, want, scale in sides)


def _sample_from_folded_grid(call: _Call, grid: Tensor, **_: Any) -> Tensor:
    """Reflects the grid into the image, so that autograd finds the sign of each point's gradient."""
    turns = (grid / 2).round()
    folded = (grid - 2 * turns) * (1 - 2 * turns.remainder(2))
    return call.proceed(grid=folded.where(folded.abs() < 1, folded.detach()))  # on a mirror, the two sides cancel
