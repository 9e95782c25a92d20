"""The parameters of which every rank has a copy, and whether those copies are the same."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from lightning.fabric.utilities.rank_zero import rank_zero_warn

_Owners = dict[str, Any]  # modules and optimizers, by what a message calls them


def _replicated_weights(owners: _Owners) -> dict[Any, str]:
    """The parameters of which every rank has a copy, with their names. FSDP looks after its own shards."""
    names: dict[Any, str] = {}
    for label, owner in owners.items():
        groups = getattr(owner, "param_groups", ())
        held = enumerate(weight for group in groups for weight in group["params"])
        for key, weight in owner.named_parameters() if isinstance(owner, Module) else held:
            if weight not in names and not hasattr(weight, "_is_sharded") and not hasattr(weight, "_ddp_ignored"):
                names[weight] = f"parameter {key!r} of {label}"
    return names


def _owners_in(state: dict[str, Any]) -> _Owners:
    return {repr(key): value for key, value in state.items() if isinstance(value, (Module, torch.optim.Optimizer))}


def _owners_of(module: Module, optimizers: Iterable[Any]) -> _Owners:
    return {type(module).__name__: module, **{f"optimizer {index}": each for index, each in enumerate(optimizers)}}


@torch.no_grad()
def _checksums(weights: Iterable[Tensor]) -> Tensor:
    """Two for each weight. The sum alone would miss the changes that cancel out, as those of a softmax layer do."""
    values = ((torch.view_as_real(weight) if weight.is_complex() else weight).float() for weight in weights)
    return torch.stack([torch.stack([value.sum(), value.abs().sum()]) for value in values])


def _warn_of_drift(names: dict[Any, str], ranks: Tensor) -> bool:
    """Takes the checksums of all ranks, and tells whether they differ."""
    sums = ranks.nan_to_num()
    differences = (sums != sums[0]).any(2).nonzero().tolist()
    if differences:
        rank, index = differences[0]
        rank_zero_warn(
            f"The replicas have drifted apart: the {list(names.values())[index]} differs between ranks 0 and {rank},"
            " and checkpoints hold only rank 0's. Look for code that changes weights or learning rates by what one rank"
            " has seen, such as its batch, its own loss or its random numbers."
        )
    return bool(differences)
