"""Batch normalization over all XLA ranks. PyTorch's ``SyncBatchNorm`` refuses any device but a GPU."""

import functools
import weakref
from typing import Any

from torch import Tensor
from torch.nn import Module, SyncBatchNorm
from torch.nn.modules.batchnorm import _BatchNorm

from lightning.fabric.utilities.batch_norm import _normalize
from lightning.fabric.utilities.xla.collectives import _all_gather, _lazy_collectives

_synced: "weakref.WeakSet[Module]" = weakref.WeakSet()


def _sync_layers_that_ask() -> None:
    _patch_class(SyncBatchNorm)


def _sync_chosen_layers() -> None:
    _patch_class(_BatchNorm)


def _choose_layers(model: Module) -> None:
    """All batch norms of ``model`` sync from here on, in this worker process only."""
    _synced.update(layer for layer in model.modules() if isinstance(layer, _BatchNorm))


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
