"""Kernels and conditions that serve any operator."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from lightning.fabric.utilities.kernels.call import _blank, _Call
from lightning.fabric.utilities.kernels.host import _run_on_host
from lightning.fabric.utilities.slowness.trips import _recording

_NARROW = (torch.bfloat16, torch.float16)


def _decomposed(call: _Call, **_: Any) -> Any:
    """PyTorch's own formula, in simpler operators."""
    return call.through(decomposition_table[call.operator])


def _composite(call: _Call, **_: Any) -> Any:
    """What PyTorch does for a device that has no kernel for the operator."""
    return call.through(lambda *args: call.operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args))


def _on_host(call: _Call, **_: Any) -> Any:
    """The watch of slow steps names an operator that comes here on every step."""
    run = functools.partial(call.through, functools.partial(_run_on_host, call.operator))
    recorder = _recording.recorder
    return run() if recorder is None else recorder.time(run, frozenset({call.operator._schema.name}))


def _first(arguments: dict[str, Any]) -> Tensor:
    return next(iter(arguments.values()))


def _is_narrow(dtype: Any = None, **arguments: Any) -> bool:
    return dtype in _NARROW or _first(arguments).dtype in _NARROW


def _in_float32(call: _Call, dtype: Any = None, **arguments: Any) -> Any:
    """Rounds once, at the end. A sum in bfloat16 stops growing at 256 times what is added."""
    wide = call.mapped(lambda tensor: tensor.float() if tensor.dtype in _NARROW else tensor)
    result = call.proceed(**{**wide, "dtype": torch.float32} if dtype in _NARROW else wide)
    return tree_map_only(Tensor, lambda tensor: tensor.to(dtype or _first(arguments).dtype), result)


def _has_scalar(**arguments: Any) -> bool:
    return any(isinstance(value, Tensor) and value.ndim == 0 for value in arguments.values())


def _is_scalar(input: Tensor, **_: Any) -> bool:
    return input.ndim == 0


def _with_a_dimension(call: _Call, **_: Any) -> Any:
    """PyTorch lets ``dim=0`` stand for the dimension that a scalar lacks."""
    result = call.proceed(**call.mapped(lambda tensor: tensor.reshape(tensor.shape or 1)))
    if isinstance(result, Tensor):
        return result.reshape(call.outline().shape)
    return tuple(tensor.reshape(outline.shape) for tensor, outline in zip(result, call.outline()))


def _is_empty(**arguments: Any) -> bool:
    return _first(arguments).numel() == 0


def _without_reading(call: _Call, **arguments: Any) -> Any:
    """An empty tensor has no values, so the host needs none of them."""
    device = _first(arguments).device
    result = call.through(call.operator, **call.mapped(lambda tensor: _blank(tensor, "cpu")))
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), result)


def _filled_on_host(call: _Call, input: Tensor, **_: Any) -> Tensor:
    """For an operator that overwrites its input without reading it."""
    return input.copy_(call.through(call.operator, input=_blank(input, "cpu")))
