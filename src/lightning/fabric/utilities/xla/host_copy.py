"""Brings a checkpoint to the CPU, so that it can be written by any means and loaded on any machine."""

import gc
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import Parameter

from lightning.fabric.utilities.atomic_file import _open_atomically
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.fabric.utilities.taking_apart import _TakenApart
from lightning.fabric.utilities.types import _PATH


def _save_file(checkpoint: Any, path: _PATH) -> None:
    """A failure leaves the file that was there."""

    def write(content: Any) -> None:
        with _open_atomically(path) as file:
            torch.save(content, file)

    get_filesystem(path).makedirs(os.path.dirname(path), exist_ok=True)
    _save_from_host(checkpoint, write)


def _save_from_host(checkpoint: Any, save: Callable[[Any], None]) -> None:
    """Calls ``save`` with a checkpoint that holds no XLA tensor and names no XLA device."""
    whole = _TakenApart(checkpoint, _is_on_xla)
    copies = _to_cpu(whole.parts)
    storages = [StorageWeakRef(copy.untyped_storage()) for copy in copies if isinstance(copy, Tensor)]
    save(whole.rebuild(copies))
    del copies
    for generation in (1, 2):  # `torch.save` leaves what it has written in a reference cycle
        if not all(storage.expired() for storage in storages):
            gc.collect(generation)


def _is_on_xla(obj: Any) -> bool:
    return obj.is_xla if issubclass(type(obj), Tensor) else type(obj) is torch.device and obj.type == "xla"


def _to_cpu(parts: list[Any]) -> list[Any]:
    """Reads all tensors in one transfer. Tied ones stay tied, and so are stored once."""
    import torch_xla
    import torch_xla.core.xla_model as xm

    key = torch_xla._XLAC._xla_get_tensor_id
    read = xm._maybe_convert_to_cpu({key(part): part.detach() for part in parts if isinstance(part, Tensor)})

    def copy_of(part: Any) -> Any:
        if isinstance(part, Parameter):
            return Parameter(read[key(part)], part.requires_grad)
        return read[key(part)] if isinstance(part, Tensor) else torch.device("cpu")

    return [copy_of(part) for part in parts]
