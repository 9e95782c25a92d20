"""What the examples of the tables are made from."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module


def _values(device: torch.device, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The same on every device, of both signs, and without ties."""
    return (torch.arange(1, torch.Size(shape).numel() + 1).sin() * 3).view(shape).to(dtype).to(device)


def _as_slice(tensor: Tensor) -> Tensor:
    """A copy that is part of a larger tensor, which a kernel must not take for all of it."""
    return torch.cat([tensor.flip(-1), tensor], -1)[..., tensor.shape[-1] :] if tensor.ndim else tensor.clone()


def _with_gradient(function: Callable[[Tensor], Tensor], *shape: int, **options: Any) -> Callable:
    def example(device: torch.device) -> tuple:
        values = _values(device, *shape, **options).requires_grad_()
        output = function(_as_slice(values))
        output.backward(_values(device, *output.shape, dtype=output.dtype))
        return output, values.grad

    return example


def _buffers_of(make_layer: Callable[[], Module], *shape: int) -> Callable:
    def example(device: torch.device) -> list[Tensor]:
        layer = make_layer().to(device)
        layer(_values(device, *shape)).sum().backward()
        return list(layer.buffers())

    return example


def _given(function: Callable[..., Any], *arguments: Any) -> Callable:
    """``function`` of tensors, which are given as lists or on the host."""
    return lambda device: function(*(_as_slice(torch.as_tensor(item).to(device)) for item in arguments))


def _in_turn(*examples: Callable) -> Callable:
    """Each result is read before the next example starts, so a graph that is cached for one can meet the next."""
    return lambda device: [example(device).cpu() for example in examples]


def _marking(function: Callable[..., Tensor], *arguments: Any) -> Callable:
    """Whether ``function`` refuses the arguments, or answers NaN."""

    def example(device: torch.device) -> bool:
        try:
            return bool(_given(function, *arguments)(device).isnan().all())
        except (IndexError, RuntimeError) as error:
            return "out of" in str(error) or "between 0 and 1" in str(error)

    return example


def _step_on_sparse_embedding(device: torch.device) -> Tensor:
    table = _values(device, 3, 2).requires_grad_()
    torch.nn.functional.embedding(torch.tensor([1, 1], device=device), table, sparse=True).sum().backward()
    torch.optim.Adagrad([table], lr=1.0).step()
    return table
