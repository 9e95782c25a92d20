"""Pickles tensors by value, for sending to another process."""

import io
import pickle
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Parameter


class _TensorPickler(pickle.Pickler):
    """Writes only the elements that a tensor shows, and never moves it to shared memory.

    Args:
        file: Where to write.
        keep_device: Whether a tensor on an accelerator is loaded onto the reader's own device, instead of its CPU.
        buffers: If given, receives the tensors' data, which then stays out of ``file``.

    """

    def __init__(self, file: Any, keep_device: bool = False, buffers: Optional[list] = None) -> None:
        super().__init__(file, protocol=5, buffer_callback=None if buffers is None else buffers.append)
        self._keep_device = keep_device

    def reducer_override(self, obj: Any) -> Any:
        if not issubclass(type(obj), Tensor) or obj.is_meta:
            return NotImplemented
        if type(obj) not in (Tensor, Parameter) or obj.layout != torch.strided or obj.is_quantized or obj.is_nested:
            return obj.cpu().__reduce_ex__(5)
        flat = obj.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
        data = (flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8)
        device = obj.device.type if self._keep_device else "cpu"
        fields = (obj.dtype, tuple(obj.shape), device, obj.requires_grad and obj.is_leaf, type(obj) is Parameter)
        return _rebuild_tensor, (pickle.PickleBuffer(data.numpy()), *fields)


def _to_bytes(obj: Any) -> bytes:
    buffer = io.BytesIO()
    _TensorPickler(buffer).dump(obj)
    return buffer.getvalue()


def _rebuild_tensor(
    data: bytearray, dtype: torch.dtype, shape: tuple[int, ...], device: str, requires_grad: bool, is_parameter: bool
) -> Tensor:
    tensor = torch.frombuffer(data, dtype=dtype).view(shape) if len(data) else torch.empty(shape, dtype=dtype)
    tensor = tensor.to(device)
    return Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
