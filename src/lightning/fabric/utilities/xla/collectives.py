"""Tensor collectives on XLA, with the results that DDP gives.

XLA runs a collective only when a graph that holds it runs. A rank that reads the result first would run it alone, and
hang. So these functions start the graph before they return, which does not wait for it, unless told to be lazy.

"""

import threading
from contextlib import AbstractContextManager
from typing import Any, Optional, Union

import torch
from torch import Tensor

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.types import ReduceOp
from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning.fabric.utilities.xla.rank_as_data import _row

# Others go through the CPU, since a TPU may not reduce them, or not exactly
_DEVICE_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int32)


class _Graph(threading.local):
    # Whether collectives are left in the current graph, instead of starting it
    defers_collectives = False
    # Whether the current graph holds a collective
    has_pending_collectives = False
    # Whether the graph will be started before any of the script's code runs
    starts_soon = False


_graph = _Graph()


def _lazy_collectives() -> AbstractContextManager:
    """Leaves collectives in the current graph, which must be started before one rank alone reads their results."""
    return _overriding(_graph, defers_collectives=True)


def _starting_unless_lazy() -> AbstractContextManager:
    return _overriding(_graph, starts_soon=_graph.starts_soon or not _graph.defers_collectives)


def _start_collectives() -> None:
    """Costs nothing if the graph has been started since."""
    if _graph.has_pending_collectives:
        import torch_xla

        _graph.has_pending_collectives = False
        torch_xla.sync()


def _finish(result: Tensor, device: torch.device) -> Tensor:
    _graph.has_pending_collectives = True
    if device.type != "xla" or not _graph.defers_collectives:
        _start_collectives()
    return result.to(device)


def _all_reduce(value: Any, reduce_op: Optional[Union[ReduceOp, str]]) -> Tensor:
    """The sum, mean, minimum or maximum over all ranks, on the device of ``value``."""
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    operation = _operation_name(reduce_op)
    tensor = torch.as_tensor(value)
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if tensor.dtype not in _DEVICE_DTYPES:
        stacked = torch.stack(_gather_objects(tensor, f"all_reduce({operation})") or [])
        result = stacked.amin(0) if operation == "min" else stacked.amax(0) if operation == "max" else stacked.sum(0)
        return (result / len(stacked) if operation == "mean" else result).to(tensor.device)

    _context.on_collective(f"all_reduce({operation})")
    is_float = tensor.is_floating_point()
    operand = tensor if tensor.is_xla else tensor.to(torch_xla.device())
    with _starting_unless_lazy():
        result = xm.all_reduce("sum" if operation == "mean" else operation, operand.float() if is_float else operand)
    if operation == "mean":
        result = result / xr.world_size()
    return _finish(result.to(tensor.dtype) if is_float else result, tensor.device)


def _operation_name(reduce_op: Optional[Union[ReduceOp, str]]) -> str:
    name = "sum" if reduce_op is None else str(getattr(reduce_op, "name", reduce_op)).lower()
    if name in ("sum", "mean", "avg", "min", "max"):
        return "mean" if name == "avg" else name
    raise ValueError(f"The XLAStrategy only supports the reductions `sum`, `mean`, `min` and `max`. Got {reduce_op!r}.")


def _all_gather(tensor: Tensor, sync_grads: bool) -> Tensor:
    """Every rank's tensor, stacked in a new first dimension, on the device of ``tensor``."""
    import torch_xla

    if not isinstance(tensor, Tensor):
        raise NotImplementedError(f"`all_gather` on XLA is only implemented for tensors. Got {tensor!r}.")
    _context.on_collective("all_gather")
    operand = tensor.to(torch_xla.device())
    if sync_grads and torch.is_grad_enabled() and tensor.requires_grad:
        with _lazy_collectives():  # it is part of a training step
            return _finish(_AllGather.apply(operand), tensor.device)
    return _finish(_stack_ranks(operand.detach()), tensor.device)


def _stack_ranks(tensor: Tensor) -> Tensor:
    import torch_xla.core.xla_model as xm

    operand = tensor.to(torch.int32) if tensor.dtype == torch.bool else tensor
    with _starting_unless_lazy():
        return xm.all_gather(operand.unsqueeze(0)).to(tensor.dtype)


def _gather_in_step(tensor: Tensor) -> Tensor:
    with _lazy_collectives():
        return _all_gather(tensor, sync_grads=True)


class _AllGather(torch.autograd.Function):
    """Each rank's tensor feeds the loss of every rank, so it gets the sum of their gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        import torch_xla.runtime as xr

        ctx.rank = xr.global_ordinal()
        return _stack_ranks(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        import torch_xla.core.xla_model as xm

        return _row(xm.all_reduce("sum", gradient), ctx.rank)
