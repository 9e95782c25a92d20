"""Keeps the ranks' copies of a module the same, and notices when they are not."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from lightning.fabric.utilities.gradients import _different_weights_error
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _host
from lightning.fabric.utilities.replicas import _checksums, _Owners, _replicated_weights, _warn_of_drift
from lightning.fabric.utilities.xla.collectives import _all_gather
from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning.fabric.utilities.xla.rank_as_data import _as_data


def _replicas_differ(owners: _Owners) -> bool:
    """Compares a checksum of each parameter, and warns of the first that differs. All ranks get the same answer."""
    import torch_xla

    names = {weight: name for weight, name in _replicated_weights(owners).items() if weight.is_xla}
    if not names:
        return False
    # Ranks that have run out of batches early get an error here, where the devices would hang
    if len(set(_host.exchange(hash(tuple(names.values())), "comparison of replicas") or ())) > 1:
        raise _different_weights_error(_gather_objects(list(names.values()), "comparison of parameters") or [])
    torch_xla.sync()  # or the graph below would depend on what is pending, and compile again
    return _warn_of_drift(names, _all_gather(_checksums(names), sync_grads=False).cpu())


def _copy_from_rank_zero(tensors: Iterable[Tensor]) -> None:
    """In place and within the current graph, which is the same on every rank."""
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    # Through `data`, since a graph that is kept for another backward may have saved them
    if data := [tensor.data for tensor in tensors]:
        receives = _as_data([xr.global_ordinal() != 0], data[0].device)[0]
        xm.all_reduce("sum", [tensor.masked_fill_(receives, 0) for tensor in data])


@contextmanager
def _sparing_shards(strategy: Any, module: Module) -> Iterator[None]:
    """Around Lightning's first broadcast of weights, which would overwrite the shards of a module that uses FSDP."""
    import torch_xla

    _renew_gathered_weights(module)
    if not strategy._sync_module_states or not any(hasattr(weight, "_is_sharded") for weight in module.parameters()):
        yield
        return
    with _overriding(strategy, _sync_module_states=False):
        yield
    _copy_from_rank_zero([*_replicated_weights({"": module}), *module.buffers()])
    torch_xla.sync()


def _renew_gathered_weights(module: Module) -> None:
    """FSDP gathers shards into placeholders, and a view of one that was ever changed in place keeps the old values.

    A layer that is made on the device, as in ``configure_model``, is initialized in place, and so would never learn.

    """
    for layer in module.modules():
        for weight in vars(layer).get("full_params", ()):
            if getattr(weight, "_has_full_param", None) is False:
                placeholder = torch.zeros(1, dtype=weight.dtype, device="cpu").to(weight.device)
                torch._C._swap_tensor_impl(weight, Parameter(placeholder, weight.requires_grad))


def _refuse_norm_of_shards(weights: Iterable[Tensor]) -> None:
    if any(hasattr(weight, "_is_sharded") for weight in weights):
        raise NotImplementedError(
            "`XLAStrategy` can't clip the gradients of FSDP's shards by norm, since each rank has only a part of it."
            " Call `clip_grad_norm_` of the outermost FSDP module before the optimizer's step, or clip by value."
        )
