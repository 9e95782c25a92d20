"""Batch normalization over all ranks. PyTorch's ``SyncBatchNorm`` needs a GPU, and would replace a subclass."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Optional

from torch import Tensor
from torch.nn import Module, SyncBatchNorm
from torch.nn.modules.batchnorm import _BatchNorm

from lightning.fabric.utilities.batch_norm import _Gather, _SharedStatistics

_synced: "weakref.WeakKeyDictionary[Module, _Gather]" = weakref.WeakKeyDictionary()


def _sync_layers_that_ask(gather: _Gather, has_ranks: Callable[[Tensor], bool]) -> None:
    """``has_ranks`` tells whether an input is on a device that is one of several."""
    forward = SyncBatchNorm.forward

    @functools.wraps(forward)
    def synced(layer: SyncBatchNorm, input: Tensor) -> Tensor:
        if not (layer.training and has_ranks(input)):
            return forward(layer, input)
        with _SharedStatistics(gather):
            return _BatchNorm.forward(layer, input)

    SyncBatchNorm.forward = synced  # type: ignore[method-assign,assignment]


def _choose_layers(model: Module, gather: _Gather) -> None:
    """All batch norms of ``model`` sync from here on. They stay as they are, so the caller gets an ordinary model."""
    for layer in model.modules():
        if isinstance(layer, _BatchNorm):
            _synced[layer] = gather
            _patch_class(next(cls for cls in type(layer).__mro__ if "forward" in vars(cls)))


def _release_layers_of(model: Optional[Module]) -> None:
    for layer in model.modules() if _synced and model is not None else ():
        _synced.pop(layer, None)


@functools.cache
def _patch_class(cls: Any) -> None:
    forward = cls.forward

    @functools.wraps(forward)
    def synced(layer: _BatchNorm, *args: Any, **kwargs: Any) -> Any:
        if not layer.training or layer not in _synced:
            return forward(layer, *args, **kwargs)
        with _SharedStatistics(_synced[layer]):
            return forward(layer, *args, **kwargs)

    cls.forward = synced
