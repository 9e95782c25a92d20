"""Prepares a module for torch_xla's broadcast of weights."""

import torch
from torch.nn import Module


def _clear_for_broadcast(module: Module) -> None:
    """torch_xla broadcasts weights by multiplying the receivers' by zero, which does not get rid of a NaN."""
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.zero_()
