"""Maxima, minima and bounds."""

import math
from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.kernels.call import _Call


def _is_floating(input: Tensor, **_: Any) -> bool:
    return input.is_floating_point()


def _reaching_infinity(call: _Call, input: Tensor, **_: Any) -> Any:
    """The runtime starts a maximum from the lowest finite number, and a minimum from the highest."""
    side = 1 if "min" in call.operator.name() else -1
    result, marks = call.proceed(), call.proceed(input=(input == side * math.inf).to(input.dtype) * side)
    if isinstance(result, Tensor):
        return result.masked_fill(marks != 0, side * math.inf)
    return result[0].masked_fill(marks[0] != 0, side * math.inf), result[1]


def _pointing_at_nan(call: _Call, input: Tensor, dim: Optional[int], keepdim: bool) -> Any:
    result, is_nan = call.proceed(), (input != input).int()
    found, place = is_nan.flatten().max(0) if dim is None else is_nan.max(dim, keepdim)
    if isinstance(result, Tensor):
        return torch.where(found.bool(), place, result)
    return result[0], torch.where(found.bool(), place, result[1])


def _over_all_dimensions(call: _Call, input: Tensor, **_: Any) -> Tensor:
    return call.proceed(dim=list(range(input.ndim)))


def _clamp_with_both_bounds(
    call: _Call, input: Tensor, min: Optional[float] = None, max: Optional[float] = None
) -> Tensor:
    return torch.clamp(input, -math.inf if min is None else min, math.inf if max is None else max)


def _lacks_a_bound(input: Tensor, min: Optional[float] = None, max: Optional[float] = None) -> bool:
    return input.is_floating_point() and (min is None) != (max is None)


def _cummax_to_last_tie(call: _Call, input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """An element that equals the maximum so far, or is NaN, is the one to name from there on."""
    places = torch.arange(input.shape[dim], device=input.device).view(-1, *[1] * (input.ndim - 1 - dim % input.ndim))
    is_nan = input != input
    values = call.proceed(input=torch.where(is_nan, math.inf, input) if input.is_floating_point() else input)[0]
    after_nan = call.proceed(input=is_nan.int())[0].bool()
    indices = call.proceed(input=torch.where(torch.where(after_nan, is_nan, input == values), places, 0))[0]
    return input.gather(dim, indices), indices
