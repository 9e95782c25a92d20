"""Runs optimizers that are written for a GPU on XLA."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lightning.fabric.utilities.rank_zero import rank_zero_info
from lightning.fabric.utilities.xla.device import _is_replicated


@contextmanager
def _unfused(optimizer: Any) -> Iterator[None]:
    """Around a step. Outside it the optimizer is as the user has configured it, and so are its checkpoints."""
    groups = [group for group in optimizer.param_groups if group.get("fused") is True]
    for group in groups:
        _note_unfused(type(optimizer).__name__)
        group["fused"] = False
        for weight in () if group.get("capturable") else group["params"]:
            state = optimizer.state.get(weight, {})
            if getattr(state.get("step"), "is_xla", False):  # loading has put it there, and each step would read it
                state["step"] = state["step"].cpu()
    try:
        yield
    finally:
        for group in groups:
            group["fused"] = True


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
