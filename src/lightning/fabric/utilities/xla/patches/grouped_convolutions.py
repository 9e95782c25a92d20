"""Leaves XLA's partitioner one way to split a grouped convolution: by the rows of the batch.

A weight is still stored in shards, and is gathered for the call.

"""

from typing import Any, Optional

import torch
from torch import Tensor
from torch.autograd import Function

from lightning.fabric.utilities.kernels.call import _Call
from lightning.fabric.utilities.patches.operators import _mend_operators, _Row
from lightning.fabric.utilities.xla.mesh import _mesh


class _SplitRows(Function):
    """Fixes the sharding of a tensor and of its gradient."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, parts: int) -> Tensor:
        context.parts = parts
        return _split_rows(tensor, parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _SplitRows.apply(gradient, context.parts), None


def _split_rows(tensor: Tensor, parts: int) -> Tensor:
    from torch_xla import _XLAC

    result = tensor * 1  # marking a clone of a parameter would move the parameter
    spec = ("data", *[None] * (tensor.ndim - 1))
    _XLAC._xla_mark_sharding(result, _mesh(parts, _chips() // parts).get_op_sharding(spec))
    return result


def _chips() -> int:
    import torch_xla.runtime as xr

    return xr.global_runtime_device_count()


def _convolve_by_rows(call: _Call, input: Tensor, weight: Tensor, bias: Optional[Tensor], **_: Any) -> Tensor:
    """Over all chips or none: chips that share rows would each add their gradient to the weight's."""
    parts = 1 if len(input) % _chips() else _chips()
    whole = [tensor if tensor is None else _SplitRows.apply(tensor, 1) for tensor in (weight, bias)]
    return _SplitRows.apply(call.proceed(input=_SplitRows.apply(input, parts), weight=whole[0], bias=whole[1]), parts)


def _split_by_rows() -> list[torch.library.Library]:
    row = _Row(
        "A grouped convolution that is split along its channels is wrong, or aborts",
        "convolution",
        _convolve_by_rows,
        "https://github.com/openxla/xla/blob/main/xla/service/spmd/convolution_handler.cc",
        example=None,
        when=lambda groups, **_: groups > 1,
        differentiable=True,
    )
    return _mend_operators([row], "XLA")
