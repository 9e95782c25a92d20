"""Keeps the ranks' copies of a module the same where DDP does not, and notices when they differ.

DDP averages the parameters that were trainable when it wrapped their module, and only after its own forward. That
leaves out a layer that is unfrozen, added later or called directly, and a parameter that only an optimizer holds.

"""

import functools
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from lightning.fabric.utilities.replicas import _checksums, _Owners, _replicated_weights, _warn_of_drift
from lightning.fabric.utilities.torchtpu.collectives import _all_reduce
from lightning.fabric.utilities.torchtpu.gathering import _gather_objects
from lightning.fabric.utilities.torchtpu.joining import _host_group


def _left_to_ddp(wrapper: DistributedDataParallel) -> frozenset[Tensor]:
    """The weights that a new wrapper averages, or has been told to leave alone."""
    named = wrapper.module.named_parameters()
    return frozenset(weight for name, weight in named if weight.requires_grad or name in wrapper.parameters_to_ignore)


def _others(owners: _Owners, done: Collection[Tensor]) -> dict[Tensor, str]:
    """The trainable weights that are not among ``done``, with their names."""
    names = _replicated_weights(owners)
    return {weight: name for weight, name in names.items() if weight.requires_grad and weight not in done}


@torch.no_grad()
def _average_gradients(names: dict[Tensor, str]) -> None:
    """A gradient that only some ranks have counts as zero on the others. Averaging twice gives the same."""
    if not names:
        return
    own = {name: weight.grad is not None for weight, name in names.items()}
    ranks = _gather_objects(own, "average of gradients") or []
    if odd := next((name for its in ranks for name in its.keys() ^ ranks[0].keys()), None):
        raise RuntimeError(f"The {odd} is trainable on some ranks only. Unfreeze it on all of them at the same step.")
    packs = defaultdict(list)
    for weight, name in names.items():
        if any(its[name] for its in ranks):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            packs[weight.dtype, weight.device].append(weight.grad)
    for gradients in packs.values():
        whole = torch.cat([gradient.flatten() for gradient in gradients])
        means = _all_reduce(whole, None, "mean").split([gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means):
            gradient.copy_(mean.view_as(gradient))


class _Leftovers:
    """For Fabric, where a backward doesn't say which modules and optimizers it is for."""

    def __init__(self) -> None:
        self._called: dict[Module, frozenset[Tensor]] = {}  # since the last backward, with the weights left to DDP
        self._averaged: set[Tensor] = set()  # since their optimizer's last step

    def watch(self, wrapper: DistributedDataParallel) -> DistributedDataParallel:
        wrapper.register_forward_hook(functools.partial(self._on_forward, _left_to_ddp(wrapper)))
        return wrapper

    def _on_forward(self, weights: frozenset[Tensor], wrapper: Any, *_: Any) -> None:
        if torch.is_grad_enabled() and wrapper.require_backward_grad_sync:
            self._called[wrapper.module] = weights
            self._averaged |= weights

    def after_backward(self) -> None:
        called, self._called = self._called, {}
        for module, weights in called.items():
            self._average(_others({type(module).__name__: module}, weights))

    def before_use(self, optimizer: Any) -> None:
        self._average(_others({"the optimizer": optimizer}, self._averaged))

    def after_step(self, optimizer: Any) -> None:
        self._called.clear()
        self._averaged.difference_update(_replicated_weights({"": optimizer}))

    def _average(self, names: dict[Tensor, str]) -> None:
        _average_gradients(names)
        self._averaged.update(names)


def _replicas_differ(owners: _Owners) -> bool:
    """Warns of the first parameter that differs. All ranks get the same answer."""
    names = {weight: name for weight, name in _replicated_weights(owners).items() if weight.device.type == "tpu"}
    if not names or _host_group() is None:
        return False
    return _warn_of_drift(names, torch.stack(_gather_objects(_checksums(names), "comparison of replicas") or []))
