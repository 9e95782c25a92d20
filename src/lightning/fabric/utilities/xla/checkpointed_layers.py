"""Recomputes chosen layers in the backward, without wrapping them, so that the names of their weights stay."""

from functools import partial
from typing import Any, Optional

from torch.nn import Module
from torch.utils.checkpoint import checkpoint


class _Checkpointed(partial):
    """The ``forward`` of such a layer."""


def _layer_classes(policy: Any) -> tuple[type, ...]:
    classes = tuple(policy) if isinstance(policy, (set, frozenset, list, tuple)) else (policy,) * (policy is not None)
    if not all(isinstance(cls, type) and issubclass(cls, Module) for cls in classes):
        raise TypeError(f"`activation_checkpointing_policy` should be a set of layer classes. Got {policy!r}.")
    return classes


def _checkpoint_layers(module: Module, classes: tuple[type, ...]) -> bool:
    """Returns whether the module has such a layer."""
    layers = [layer for layer in module.modules() if isinstance(layer, classes)]
    for layer in layers:
        if not isinstance(layer.forward, _Checkpointed):
            layer.forward = _Checkpointed(checkpoint, layer.forward, use_reentrant=False)
    return bool(layers)


def _release_layers(module: Optional[Module]) -> None:
    for layer in module.modules() if module is not None else ():
        if isinstance(layer.forward, _Checkpointed):
            forward = vars(layer).pop("forward").args[0]
            if forward != layer.forward:  # it had one of its own
                layer.forward = forward


def _missing_layers(classes: tuple[type, ...]) -> ValueError:
    names = ", ".join(cls.__name__ for cls in classes)
    return ValueError(f"`activation_checkpointing_policy` names {names}, but the model has no such layer.")
