"""Runs optimizers that are written for a GPU on XLA."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lightning.fabric.utilities.rank_zero import rank_zero_info
from lightning.fabric.utilities.xla.device import _is_replicated

_LISTING = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)  # whose `foreach` gives the same bits


@contextmanager
def _adapted_to_xla(optimizer: Any) -> Iterator[None]:
    """Around a step. Outside it the optimizer is as the user has configured it, and so are its checkpoints."""
    fused = [group for group in optimizer.param_groups if group.get("fused") is True]
    listed = [group for group in optimizer.param_groups if type(optimizer) in _LISTING and _suits_foreach(group)]
    for group in listed:
        group["foreach"] = True
    for group in fused:
        _note_unfused(type(optimizer).__name__)
        group["fused"] = False
        for weight in () if group.get("capturable") else group["params"]:
            state = optimizer.state.get(weight, {})
            if getattr(state.get("step"), "is_xla", False):  # loading has put it there, and each step would read it
                state["step"] = state["step"].cpu()
    try:
        yield
    finally:
        for group in listed:
            group["foreach"] = None
        for group in fused:
            group["fused"] = True


def _suits_foreach(group: dict[str, Any]) -> bool:
    """Whether ``foreach``, which takes less time to trace, is left to us and changes no result.

    It refuses tensors as options, overwrites the gradients for Nesterov's momentum, and rounds other types otherwise.

    """
    return (
        group["foreach"] is None
        and not any(group.get(option) for option in ("capturable", "differentiable", "nesterov"))
        and not any(isinstance(option, torch.Tensor) for option in (*group.values(), *group.get("betas", ())))
        and all(type(it) is torch.nn.Parameter and it.is_xla and it.dtype == torch.float32 for it in group["params"])
    )


@functools.cache
def _note_unfused(name: str) -> None:
    rank_zero_info(f"`{name}(fused=True)` runs as `fused=False` on XLA, whose compiler fuses the update by itself.")


def _with_mean_loss(closure: Callable[[], Any]) -> Any:
    """Starts the graph too, so that the optimizer's many reads don't each run the closure's graph again."""
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    loss = closure()
    if loss is not None and _is_replicated():
        own = torch.as_tensor(loss).detach().to(torch_xla.device())
        loss = xm.all_reduce("sum", own.float()) / xr.world_size()
    torch_xla.sync()
    return loss
