"""Pickles tensors by value, for sending to another process."""

import io
import pickle
import sys
import types
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter


class _TensorPickler(pickle.Pickler):
    """Writes only the elements that a tensor shows, to be loaded on the CPU. It needs protocol 5."""

    def reducer_override(self, obj: Any) -> Any:
        if not issubclass(type(obj), Tensor) or obj.is_meta:
            return NotImplemented
        if type(obj) not in (Tensor, Parameter) or obj.layout != torch.strided or obj.is_quantized or obj.is_nested:
            return obj.cpu().__reduce_ex__(5)
        flat = obj.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
        data = (flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8)
        fields = (obj.dtype, tuple(obj.shape), obj.requires_grad and obj.is_leaf, type(obj) is Parameter)
        return _rebuild_tensor, (pickle.PickleBuffer(data.numpy()), *fields)


class _DevicePickler(_TensorPickler):
    """A tensor on an accelerator is loaded onto the reader's own device."""

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or reduced[0] is not _rebuild_tensor or obj.is_cpu:
            return reduced
        return _rebuild_on_device, (obj.device.type, *reduced[1])


def _to_bytes(obj: Any) -> bytes:
    buffer = io.BytesIO()
    _TensorPickler(buffer, protocol=5).dump(obj)
    return buffer.getvalue()


def _is_local_code(obj: Any) -> bool:
    """Whether ``obj`` is a class or a function that its name doesn't lead to."""
    if type(obj) is not types.FunctionType and not issubclass(type(obj), type):
        return False
    found = sys.modules.get(obj.__module__)
    for name in obj.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is not obj


def _rebuild_tensor(data: bytearray, dtype: torch.dtype, shape: tuple, trains: bool, is_parameter: bool) -> Tensor:
    tensor = torch.frombuffer(data, dtype=dtype).view(shape) if len(data) else torch.empty(shape, dtype=dtype)
    return Parameter(tensor, trains) if is_parameter else tensor.requires_grad_(trains)


def _rebuild_on_device(device: str, *fields: Any) -> Tensor:
    tensor = _rebuild_tensor(*fields)
    moved = tensor.detach().to(device).requires_grad_(tensor.requires_grad)
    return Parameter(moved, tensor.requires_grad) if isinstance(tensor, Parameter) else moved
