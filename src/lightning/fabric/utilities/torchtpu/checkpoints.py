"""``torch.save`` would record the device, and the file would then load only where TorchTPU runs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from lightning.fabric.utilities.taking_apart import _TakenApart


def _on_host(checkpoint: Any) -> Any:
    """A copy that holds no tensor of the TPU, and does not name it. Tied tensors stay tied, and so are stored once."""
    whole = _TakenApart(checkpoint, _is_on_tpu)
    copies: dict[tuple, Tensor] = {}

    def copy_of(part: Any) -> Any:
        if not isinstance(part, Tensor):
            return torch.device("cpu")
        key = (part.untyped_storage()._cdata, part.storage_offset(), part.shape, part.stride(), part.dtype)
        if key not in copies:
            copies[key] = part.detach().cpu()
        return Parameter(copies[key], part.requires_grad) if isinstance(part, Parameter) else copies[key]

    return whole.rebuild([copy_of(part) for part in whole.parts])


def _is_on_tpu(obj: Any) -> bool:
    """A distributed tensor is left to the code that saves its shards."""
    device = obj.device if type(obj) in (Tensor, Parameter) else obj
    return type(device) is torch.device and device.type == "tpu"
