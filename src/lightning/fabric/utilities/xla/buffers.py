"""Gives every XLA rank the buffers of rank 0.

DDP does so before a forward. Here it follows the backward, where it joins the step's graph, and where all ranks are
sure to be: one of them can then evaluate alone.

"""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase
from torch.utils.weak import WeakTensorKeyDictionary

from lightning.fabric.utilities.rank_context import _host
from lightning.fabric.utilities.xla.replicas import _copy_from_rank_zero

_stamps = WeakTensorKeyDictionary()  # of each buffer, when it was last the same on all ranks


def _broadcast_buffers(module: Module, statistics: bool = True) -> None:
    """Ranks that share a host send only what has changed, and skip a buffer whose shape differs, such as a cache.

    Args:
        module: Its ``_ddp_params_and_buffers_to_ignore`` names buffers that each rank keeps for itself.
        statistics: Whether to include those of normalization layers, which a forward in training does not read.

    """
    import torch_xla

    layers = [
        (prefix, layer)
        for prefix, layer in module.named_modules()
        if layer._buffers and (statistics or not isinstance(layer, _NormBase))
    ]
    if not layers:
        return
    ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    found: dict[Tensor, tuple[int, Module, str]] = {}
    for prefix, layer in layers:
        for name, buffer in layer._buffers.items():
            path = f"{prefix}.{name}".lstrip(".")
            if buffer is not None and buffer.is_xla and path not in ignored:
                found[buffer] = (hash((path, *buffer.shape)), layer, name)

    # Batch normalization leaves the stamp as it is, and so may an operation that is still pending
    pending = torch_xla._XLAC._check_tensor_need_materialization(list(found))
    changes = {
        key: is_pending or isinstance(layer, _NormBase) or _stamps.get(buffer) != _stamp(buffer)
        for (buffer, (key, layer, _)), is_pending in zip(found.items(), pending)
    }
    if (ranks := _host.exchange(changes, "broadcast of buffers")) is None:
        buffers = [
            buffer for buffer, (_, layer, name) in found.items() if name not in layer._non_persistent_buffers_set
        ]
    else:
        shared = {key for key in changes if all(key in rank for rank in ranks) and any(rank[key] for rank in ranks)}
        buffers = [buffer for buffer, (key, _, _) in found.items() if key in shared]
    _copy_from_rank_zero(buffers)
    for buffer in buffers:
        _stamps[buffer] = _stamp(buffer)


def _stamp(buffer: Tensor) -> Any:
    """The version misses a change through ``data``, which gives the buffer another XLA tensor."""
    import torch_xla

    return buffer._version, torch_xla._XLAC._xla_get_tensor_id(buffer)
