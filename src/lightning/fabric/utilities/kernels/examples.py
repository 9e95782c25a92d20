"""What the examples of the tables are made from."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module


def _values(device: torch.device, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The same on every device, of both signs, and without ties."""
    return (torch.arange(1, torch.Size(shape).numel() + 1).sin() * 3).view(shape).to(dtype).to(device)


def _with_gradient(function: Callable[[Tensor], Tensor], *shape: int, **options: Any) -> Callable:
    def example(device: torch.device) -> tuple:
        values = _values(device, *shape, **options).requires_grad_()
        output = function(values * 1)  # which the function may overwrite
        output.backward(_values(device, *output.shape, dtype=output.dtype))
        return output, values.grad

    return example


def _buffers_of(make_layer: Callable[[], Module], *shape: int) -> Callable:
    def example(device: torch.device) -> list[Tensor]:
        layer = make_layer().to(device)
        layer(_values(device, *shape))
        return list(layer.buffers())

    return example
