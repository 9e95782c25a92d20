"""Batch normalization over all XLA ranks. PyTorch's ``SyncBatchNorm`` refuses any device but a GPU."""

import functools
import threading
import weakref
from typing import Any, Optional

from torch import Tensor
from torch.nn import Module, SyncBatchNorm
from torch.nn.modules.batchnorm import _BatchNorm

from lightning.fabric.utilities.batch_norm import _normalize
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
        return _normalize(layer, input, _gather) if layer.training and is_synced else forward(layer, input)

    cls.forward = synced


def _gather(tensor: Tensor) -> Tensor:
    with _lazy_collectives():
        return _all_gather(tensor, True)
