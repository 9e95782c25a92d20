"""Gathers objects from TorchTPU's ranks."""

import pickle
from typing import Any, Optional

import torch
import torch.distributed as dist

from lightning.fabric.utilities.tensor_pickler import _to_bytes
from lightning.fabric.utilities.torchtpu.collectives import _meet
from lightning.fabric.utilities.torchtpu.joining import _host_group


@torch._disable_dynamo
def _gather_objects(obj: Any, name: str, receive: bool = True) -> Optional[list[Any]]:
    """Every rank's object in rank order, with tensors on the CPU, or ``None`` where ``receive`` is off."""
    data = _to_bytes(obj)
    _meet(name)
    ranks: list[Any] = [None] * dist.get_world_size()
    with torch.inference_mode(False), torch.device("cpu"):
        dist.all_gather_object(ranks, data, group=_host_group())
    return [pickle.loads(its) for its in ranks] if receive else None  # noqa: S301
