"""Lets logging, reductions and callbacks avoid needless work on a device that runs lazily, in graphs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


class _GraphControl:
    """A strategy owns one. This base suits a device that runs each operation at once."""

    runs_lazily = False

    def is_lazy(self, value: Any) -> bool:
        """Whether ``value`` is a tensor that may cost a graph to read."""
        return False

    def identify(self, tensor: Tensor) -> int:
        """The same for a lazy tensor and what is detached from it."""
        return id(tensor)

    def read(self, tensors: list[Tensor]) -> list[Tensor]:
        """Copies tensors to the CPU, in one transfer if the device can."""
        return [tensor.cpu() for tensor in tensors]

    def send(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        """Copies tensors to the device, in one transfer if it can."""
        return [tensor.to(device) for tensor in tensors]

    def reduce_together(self, tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """What ``reduce`` gives for each tensor, in as few calls as may be. The collectives may stay in the graph."""
        if len({(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors}) == 1 < len(tensors):
            return [part.clone() for part in reduce(torch.stack(tensors))]  # reading a view would take a program
        return list(map(reduce, tensors))

    def deferring_collectives(self) -> AbstractContextManager:
        """Inside, reductions join the current graph. Call :meth:`start_collectives` before handing out results."""
        return nullcontext()

    def start_collectives(self) -> None:
        """Starts the graph if it holds a collective, so that one rank may then read its result alone."""

    def flush(self) -> None:
        """Starts the graph."""

    def continue_with_next_batch(self) -> None:
        """Keeps what has followed the optimizer's step for the graph of the next batch."""
