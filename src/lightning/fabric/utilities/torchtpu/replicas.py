"""Keeps the ranks' copies of a module the same, and notices when they differ.

No ``DistributedDataParallel`` wraps the module. It would average only the first backward after its own forward, and
only the parameters that were trainable at the start, and it waits for a rank that has skipped a step or a layer.

"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from lightning.fabric.utilities.buffers import _buffers_to_send
from lightning.fabric.utilities.gradients import (
    _agree_on_gradients,
    _different_weights_error,
    _has_changed,
    _note_averaged,
)
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.replicas import _checksums, _Owners, _replicated_weights, _warn_of_drift
from lightning.fabric.utilities.torchtpu.collectives import _all_reduce
from lightning.fabric.utilities.torchtpu.gathering import _gather_objects
from lightning.fabric.utilities.torchtpu.joining import _host_group

_PACK = 2**23  # elements that share a collective, which bounds the memory of their copy


@torch._disable_dynamo
def _average_gradients(owners: _Owners) -> None:
    """A gradient that only some ranks have counts as zero on the others. Averaging twice gives the same."""
    if _host_group() is None or not (names := _replicated_weights(owners)):
        return
    changed = [weight for weight in names if _has_changed(weight)]
    if (weights := _agree_on_gradients(names, changed, _gather_objects)) is None:
        own = {name: _has_changed(weight) for weight, name in names.items()}
        ranks = _gather_objects(own, "average of gradients") or []
        if any(its.keys() != own.keys() for its in ranks):
            raise _different_weights_error(list(map(list, ranks)))
        weights = [weight for weight, name in names.items() if any(its[name] for its in ranks)]
    for weight in weights:
        weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
    _in_packs([weight.grad for weight in weights], lambda whole: _all_reduce(whole, None, "mean"))
    _note_averaged(weights)


def _with_mean_loss(closure: Callable[[], Any]) -> Any:
    loss = closure()
    return loss if loss is None else _all_reduce(torch.as_tensor(loss).detach().clone(), None, "mean")


def _broadcast_buffers(module: Module, statistics: bool = True) -> None:
    if _host_group() is not None:
        _copy_from_rank_zero(_buffers_to_send(module, "tpu", statistics, lambda buffers: [True] * len(buffers)))


def _broadcast_module(module: Module) -> None:
    """At the start. The parameters that each rank keeps for itself are marked as DDP marks them."""
    for name, weight in module.named_parameters():
        if name in getattr(module, "_ddp_params_and_buffers_to_ignore", ()):
            weight._ddp_ignored = True
    if _host_group() is not None:
        _copy_from_rank_zero(weight for weight in _replicated_weights({"": module}) if weight.device.type == "tpu")
        _broadcast_buffers(module)


def _copy_from_rank_zero(tensors: Iterable[Tensor]) -> None:
    def broadcast(whole: Tensor) -> Tensor:
        _context.on_collective("broadcast of weights")
        dist.broadcast(whole, 0)
        return whole

    # Through `data`, since a graph that is kept for another backward may have saved them
    _in_packs([tensor.data for tensor in tensors], broadcast)


@torch.no_grad()
def _in_packs(tensors: list[Tensor], collective: Callable[[Tensor], Tensor]) -> None:
    """Replaces the tensors' values with what ``collective`` gives for them."""
    packs: dict[Any, list[Tensor]] = defaultdict(list)
    total = 0
    for tensor in tensors:
        total += tensor.numel()
        packs[tensor.dtype, tensor.device, total // _PACK].append(tensor)
    for pack in packs.values():
        whole = collective(torch.cat([tensor.flatten() for tensor in pack]))
        for tensor, part in zip(pack, whole.split([tensor.numel() for tensor in pack])):
            tensor.copy_(part.view_as(tensor))


def _replicas_differ(owners: _Owners) -> bool:
    """Warns of the first parameter that differs. All ranks get the same answer."""
    names = {weight: name for weight, name in _replicated_weights(owners).items() if weight.device.type == "tpu"}
    if not names or _host_group() is None:
        return False
    return _warn_of_drift(names, torch.stack(_gather_objects(_checksums(names), "comparison of replicas") or []))
