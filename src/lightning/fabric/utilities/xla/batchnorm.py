"""Batch normalization over all XLA ranks. PyTorch's ``SyncBatchNorm`` refuses any device but a GPU."""

import functools
import threading
import weakref
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module, SyncBatchNorm
from torch.nn.modules.batchnorm import _BatchNorm

from lightning.fabric.utilities.xla.collectives import _all_gather, _lazy_collectives
from lightning.fabric.utilities.xla.device import _is_replicated

_synced: "weakref.WeakSet[Module]" = weakref.WeakSet()
_lock = threading.Lock()


def _sync_batch_norms(model: Optional[Module] = None) -> None:
    """Syncs every ``SyncBatchNorm``, and all batch norms of ``model``, in this worker process only."""
    if not _is_replicated():
        return
    layers = [] if model is None else [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    with _lock:
        _patch_class(SyncBatchNorm)
        if layers:
            _patch_class(_BatchNorm)
            _synced.update(layers)


@functools.cache
def _patch_class(cls: Any) -> None:
    """The layers stay as they are, so the model that goes back to the main process is an ordinary one."""
    forward = cls.forward

    @functools.wraps(forward)
    def synced(layer: _BatchNorm, input: Tensor) -> Tensor:
        is_synced = cls is SyncBatchNorm or layer in _synced
        return _normalize(layer, input) if layer.training and is_synced else forward(layer, input)

    cls.forward = synced


def _normalize(layer: Any, batch: Tensor) -> Tensor:
    layer._check_input_dim(batch)
    values = batch.float()
    dims = [0, *range(2, batch.dim())]
    own_mean = values.mean(dims, keepdim=True)
    own_variance = (values - own_mean).square().mean(dims, keepdim=True)
    own_count = torch.full_like(own_mean, batch.numel() // batch.shape[1])
    with _lazy_collectives():
        means, variances, counts = _all_gather(torch.stack([own_mean, own_variance, own_count]), True).unbind(1)
    count = counts.sum(0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count

    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            share = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
            for running, current in ((layer.running_mean, mean), (layer.running_var, variance * count / (count - 1))):
                running += (share * (current.flatten() - running)).to(running.dtype)

    result = (values - mean) * torch.rsqrt(variance + layer.eps)
    if layer.affine:
        result = result * layer.weight.view_as(mean) + layer.bias.view_as(mean)
    return result.to(batch.dtype)
