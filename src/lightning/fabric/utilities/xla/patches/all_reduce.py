"""Keeps ``xm.all_reduce``, from which torch_xla builds its gathers and broadcasts, to what the TPU compiler accepts."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

from lightning.fabric.utilities.rank_context import _collectives


class _LastAllReduce(threading.local):
    pin_layout = True


_last = _LastAllReduce()


def _guard_all_reduce() -> None:
    import torch_xla
    import torch_xla.core.xla_model as xm

    reduce = xm.all_reduce

    @functools.wraps(reduce)
    def all_reduce(
        reduce_type: str, inputs: Any, scale: float = 1.0, groups: Optional[list] = None, pin_layout: bool = True
    ) -> Any:
        _collectives.enter("torch_xla's all_reduce")
        # The compiler unpins the layout of a float64 reduction, and would then refuse it beside the others
        if isinstance(inputs, Tensor):
            pin_layout &= inputs.dtype != torch.float64
        elif pin_layout and (doubles := [tensor for tensor in inputs if tensor.dtype == torch.float64]):
            all_reduce(reduce_type, doubles, scale, groups, pin_layout=False)
            if others := [tensor for tensor in inputs if tensor.dtype != torch.float64]:
                all_reduce(reduce_type, others, scale, groups)
            return inputs
        if pin_layout != _last.pin_layout:  # XLA refuses a graph that has both kinds
            _last.pin_layout = pin_layout
            torch_xla.sync()
        if isinstance(inputs, Tensor) and inputs.is_floating_point() and inputs.shape[-1:] == (2,):
            inputs = inputs * 1  # renews the layout, if it is from the `view_as_real` that `torch.distributed` calls
        call = functools.partial(reduce, reduce_type, scale=scale, groups=groups, pin_layout=pin_layout)
        return _sum_as_reals(call, inputs) if reduce_type == "sum" else call(inputs)

    @functools.wraps(gather := xm.all_gather)
    def all_gather(*args: Any, **kwargs: Any) -> Any:
        _collectives.enter("torch_xla's all_gather")
        return gather(*args, **kwargs)

    xm.all_reduce, xm.all_gather = all_reduce, all_gather


def _sum_as_reals(reduce: Callable[[Any], Any], inputs: Any) -> Any:
    """The compiler aborts the process on a sum of complex numbers. As in torch_xla, a list is reduced in place."""
    if isinstance(inputs, Tensor):
        return torch.view_as_complex(reduce(_parts(inputs))) if inputs.dtype == torch.complex64 else reduce(inputs)
    operands = [_parts(tensor) if tensor.dtype == torch.complex64 else tensor for tensor in inputs]
    reduce(operands)
    for tensor, operand in zip(inputs, operands):
        if operand is not tensor:
            tensor.data.copy_(torch.view_as_complex(operand.detach()))
    return inputs


def _parts(tensor: Tensor) -> Tensor:
    """torch_xla gives the result of ``view_as_real`` a layout that no collective takes."""
    return torch.stack([tensor.real, tensor.imag], -1)
