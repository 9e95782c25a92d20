"""Marks a result that comes from a label or an index out of range, for which the CPU raises.

A device could raise only after a read. So a floating result becomes NaN, and an integer one the lowest of its type.

"""

import functools
import math
from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.kernels.call import _Call

_SUM = 2  # as aten numbers the reductions


def _marked(result: Tensor, is_valid: Tensor) -> Tensor:
    if result.dtype == torch.bool:
        return result
    mark = math.nan if result.is_floating_point() or result.is_complex() else torch.iinfo(result.dtype).min
    return result.masked_fill(~is_valid.all().to(result.device), mark)


def _is_within(values: Tensor, lowest: int, highest: int) -> Tensor:
    return values.clamp(lowest, highest) == values


def _names_classes(target: Tensor, **_: Any) -> bool:
    return not target.is_floating_point()


def _checking_classes(call: _Call, input: Tensor, target: Tensor, ignore_index: int, **_: Any) -> Any:
    result = call.proceed()
    is_valid = _is_within(target, 0, input.shape[min(1, input.ndim - 1)] - 1) | (target == ignore_index)
    return _marked(result, is_valid) if isinstance(result, Tensor) else (_marked(result[0], is_valid), result[1])


def _checking_probabilities(call: _Call, target: Tensor, **_: Any) -> Tensor:
    return _marked(call.proceed(), _is_within(target, 0, 1))


def _checking_rows(call: _Call, weight: Tensor, indices: Tensor, **_: Any) -> Tensor:
    return _marked(call.proceed(), _is_within(indices, 0, len(weight) - 1))


def _checking_index(call: _Call, input: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    is_valid = _is_within(index, 0, input.shape[dim] - 1 if input.ndim else 0)
    return call.deliver(_marked(call.proceed(), is_valid))


def _has_only_positions(indices: list[Optional[Tensor]], **_: Any) -> bool:
    """A mask can't be out of range."""
    return all(index is None or index.dtype in (torch.int32, torch.int64) for index in indices)


def _checking_indices(call: _Call, input: Tensor, indices: list[Optional[Tensor]], **_: Any) -> Tensor:
    pairs = [(index, size) for index, size in zip(indices, input.shape) if index is not None]
    checks = [_is_within(index, -size, size - 1).all().to(input.device) for index, size in pairs]
    return _marked(call.proceed(), functools.reduce(torch.logical_and, checks))


def _as_batch_of_one(call: _Call, input: Tensor, target: Tensor, reduction: int, **_: Any) -> Any:
    """For ``nll_loss`` and its gradient. Of one sample, no reduction is the sum."""
    result = call.proceed(input=input[None], target=target.reshape(1), reduction=reduction or _SUM)
    return result.reshape(input.shape) if isinstance(result, Tensor) else result
