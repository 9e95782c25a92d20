from typing import Union

from torch.nn import Module

from lightning.fabric.utilities.xla.norms import _lazy_norms
from lightning.pytorch.utilities import grads as upstream
from lightning_tpu.graft import original


def grad_norm(module: Module, norm_type: Union[float, int, str], group_separator: str = "/") -> dict[str, float]:
    if (order := float(norm_type)) > 0 and all(weight.is_xla for weight in module.parameters()):
        gradients = {path: weight.grad for path, weight in module.named_parameters() if weight.grad is not None}
        suffixes = [*(group_separator + path for path in gradients), "_total"]
        norms = _lazy_norms(list(gradients.values()), order)
        return {f"grad_{order}_norm{suffix}": norm for suffix, norm in zip(suffixes, norms)}  # type: ignore[misc]

    return original(upstream.grad_norm)(module, norm_type, group_separator)
