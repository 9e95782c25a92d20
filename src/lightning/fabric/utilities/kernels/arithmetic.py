"""Division, powers, norms and matrix factors."""

import math
from collections.abc import Callable
from typing import Any, Optional, Union

import torch
from torch import Tensor

from lightning.fabric.utilities.kernels.call import _Call

_Operand = Union[Tensor, float]


def _floors_floats(input: _Operand, other: _Operand, rounding_mode: Optional[str] = "floor", **_: Any) -> bool:
    return rounding_mode == "floor" and torch.result_type(input, other).is_floating_point


def _floor_of_exact_quotient(call: _Call, input: _Operand, other: _Operand, **_: Any) -> Tensor:
    """A quotient that is rounded first can reach the next whole number, as in ``1 // 0.1``."""
    dtype = torch.result_type(input, other)
    left, right = _as_tensors(input, other, torch.promote_types(dtype, torch.float32))
    rest = left.fmod(right)
    quotient = ((left - rest) / right).round() - ((rest != 0) & ((rest < 0) != (right < 0))).to(rest.dtype)
    return call.deliver(torch.where(right == 0, left / right, quotient).to(dtype))


def _rounds_integers(input: _Operand, other: _Operand, rounding_mode: Optional[str] = "floor", **_: Any) -> bool:
    return rounding_mode is not None and torch.result_type(input, other) in (torch.int32, torch.int64)


def _integer_quotient(
    divide: Callable[[Tensor, Tensor], Tensor],
    call: _Call,
    input: _Operand,
    other: _Operand,
    rounding_mode: str = "floor",
) -> Tensor:
    """``divide`` rounds towards zero."""
    left, right = torch.broadcast_tensors(*_as_tensors(input, other, torch.result_type(input, other)))
    quotient = divide(left, right)
    if rounding_mode == "trunc":
        return quotient
    return quotient - ((quotient * right != left) & ((left < 0) != (right < 0))).to(quotient.dtype)


def _as_tensors(input: _Operand, other: _Operand, dtype: torch.dtype) -> list[Tensor]:
    device = next(item.device for item in (input, other) if isinstance(item, Tensor) and item.device.type != "cpu")
    return [torch.as_tensor(item, dtype=dtype, device=device) for item in (input, other)]


def _sum_as_product(call: _Call, input: Tensor, dim: Optional[list[int]] = None, **_: Any) -> Tensor:
    """Also the mean. A matrix product adds in float32, whatever its factors' type."""
    outline, dims = call.outline(), dim or list(range(input.ndim))
    rows = input.movedim(dims, list(range(-len(dims), 0))).reshape(outline.numel(), -1)
    total = rows.mm(rows.new_ones(rows.shape[1], 1)).reshape(outline.shape).to(outline.dtype)
    return total / rows.shape[1] if "mean" in call.operator.name() else total


def _has_infinite_order(p: Optional[float], **_: Any) -> bool:
    return p is not None and math.isinf(p)


def _vector_norm(
    call: _Call, input: Tensor, p: float, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return torch.linalg.vector_norm(input, p, dim or None, keepdim, dtype=dtype)


def _distances_of_pairs(call: _Call, input: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(input), len(input), 1, device="cpu").to(input.device)
    return torch.linalg.vector_norm(input.index_select(0, first) - input.index_select(0, second), p, -1)


def _inverse_with_one_status(call: _Call, A: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    return call.proceed()[0], A.new_zeros(A.shape[:-2], dtype=torch.int32)
