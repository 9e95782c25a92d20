"""Prepares a module for torch_xla's broadcast of weights."""

import torch
from torch.nn import Module

from lightning.fabric.utilities.xla.rank_as_data import _as_data


def _clear_for_broadcast(module: Module, receives: bool) -> None:
    """torch_xla broadcasts weights by multiplying the receivers' by zero, which does not get rid of a NaN.

    All ranks call this, so that they run the same graph.

    """
    tensors = [*module.parameters(), *module.buffers()]
    masks = {device: _as_data([receives], device)[0] for device in {tensor.device for tensor in tensors}}
    with torch.no_grad():
        for tensor in tensors:
            tensor.masked_fill_(masks[tensor.device], 0)
