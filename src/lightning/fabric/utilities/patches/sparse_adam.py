"""Lets ``SparseAdam`` take the dense gradients that embeddings have on a TPU."""

import functools
from typing import Any, Optional

import torch
from torch import Tensor
from torch.optim import SparseAdam


def _step_on_used_rows() -> None:
    step_on_sparse = SparseAdam.step

    @functools.wraps(step_on_sparse)
    def step(optimizer: SparseAdam, closure: Any = None) -> Optional[float]:
        weights = [(group, weight) for group in optimizer.param_groups for weight in group["params"]]
        if not all(weight.device.type in ("xla", "tpu") for _, weight in weights):
            return step_on_sparse(optimizer, closure)
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group, weight in weights:
            if weight.grad is not None:
                _update(weight, -weight.grad if group["maximize"] else weight.grad, optimizer.state[weight], group)
        return loss

    # PyTorch adds its hooks around `step` once, when the class's first optimizer is made
    has_hooks = getattr(step_on_sparse, "hooked", False)
    step_on_sparse = step_on_sparse.__wrapped__ if has_hooks else step_on_sparse  # type: ignore[attr-defined]
    SparseAdam.step = SparseAdam.profile_hook_step(step) if has_hooks else step  # type: ignore[method-assign,assignment,arg-type]


@torch.no_grad()
def _update(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
    state["step"] += 1
    is_used = (gradient != 0).reshape(len(weight), -1).any(1).view(-1, *[1] * (weight.ndim - 1))
    first, second = group["betas"]
    mean = state["exp_avg"].add_((gradient - state["exp_avg"]) * (1 - first) * is_used)
    power = state["exp_avg_sq"].add_((gradient.square() - state["exp_avg_sq"]) * (1 - second) * is_used)
    rate = group["lr"] * (1 - second ** state["step"]) ** 0.5 / (1 - first ** state["step"])
    weight.sub_(mean / (power.sqrt() + group["eps"]) * rate * is_used)
