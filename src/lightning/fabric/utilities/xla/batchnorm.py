"""Batch normalization over all XLA ranks. PyTorch's ``SyncBatchNorm`` needs ``torch.distributed`` and a GPU."""

import functools
import threading
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, SyncBatchNorm
from torch.nn.modules.batchnorm import _BatchNorm

from lightning.fabric.utilities.xla.collectives import _all_gather, _lazy_collectives

_synced: "weakref.WeakSet[Module]" = weakref.WeakSet()
_lock = threading.Lock()


def _sync_batch_norms(model: Module, every_layer: bool = False) -> None:
    """Syncs the model's ``SyncBatchNorm`` layers, or all its batch norms, in this worker process only."""
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm if every_layer else SyncBatchNorm)]
    if layers:
        with _lock:
            _patch_classes()
            _synced.update(layers)


@functools.cache
def _patch_classes() -> None:
    """The layers stay as they are, so the model that goes back to the main process is an ordinary one."""

    def synced(forward: Any) -> Any:
        @functools.wraps(forward)
        def wrapper(layer: _BatchNorm, input: Tensor) -> Tensor:
            return _normalize(layer, input) if layer.training and layer in _synced else forward(layer, input)

        return wrapper

    for cls in (_BatchNorm, SyncBatchNorm):
        cls.forward = synced(cls.forward)  # type: ignore[method-assign]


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
