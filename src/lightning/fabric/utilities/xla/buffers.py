"""Gives every XLA rank the buffers of rank 0."""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.utils.weak import WeakTensorKeyDictionary

from lightning.fabric.utilities.buffers import _buffers_to_send
from lightning.fabric.utilities.xla.replicas import _copy_from_rank_zero

_stamps = WeakTensorKeyDictionary()  # of each buffer, when it was last the same on all ranks


def _broadcast_buffers(module: Module, statistics: bool = True) -> None:
    buffers = _buffers_to_send(module, "xla", statistics, _have_changed)
    _copy_from_rank_zero(buffers)
    for buffer in buffers:
        _stamps[buffer] = _stamp(buffer)


def _have_changed(buffers: list[Tensor]) -> list[bool]:
    """An operation that is still pending may have left the stamp as it is."""
    import torch_xla

    pending = torch_xla._XLAC._check_tensor_need_materialization(buffers)
    return [is_pending or _stamps.get(buffer) != _stamp(buffer) for buffer, is_pending in zip(buffers, pending)]


def _stamp(buffer: Tensor) -> Any:
    """The version misses a change through ``data``, which gives the buffer another XLA tensor."""
    import torch_xla

    return buffer._version, torch_xla._XLAC._xla_get_tensor_id(buffer)
