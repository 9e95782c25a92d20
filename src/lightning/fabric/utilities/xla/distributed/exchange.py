"""The three exchanges from which a process group builds its collectives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.xla.collectives import _DEVICE_DTYPES, _all_reduce, _finish, _stack_ranks
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects
from lightning.fabric.utilities.xla.rank_as_data import _either

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "AVG": torch.add,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "PRODUCT": torch.mul,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class _Exchange:
    """One call of ``torch.distributed``, among all ranks or in a group of one.

    Device tensors are exchanged in the graph. CPU tensors travel as bytes, which is exact and compiles nothing new.

    """

    def __init__(self, name: str, rank: int, size: int) -> None:
        self._name, self._rank, self._size = name, rank, size
        self.last_result: Any = None

    def gather(self, tensor: Tensor) -> Sequence[Tensor]:
        if self._size == 1 or not tensor.is_xla:
            return self.gather_on_host(tensor)
        _context.on_collective(self._name)
        return self._keep(_finish(_stack_ranks(tensor.detach()), tensor.device)).unbind()

    def gather_on_host(self, value: Any) -> list[Any]:
        """Every rank's value, which may be of any shape."""
        if self._size == 1:
            return [value]
        received = _gather_objects((self._name, value), self._name) or []
        if strays := [rank for rank, its in enumerate(received) if type(its) is not tuple or its[0] != self._name]:
            raise RuntimeError(
                f"Rank {self._rank} has called `{self._name}`, while ranks {strays} are in another collective. Every"
                " rank must make the same calls in the same order."
            )
        return [its[1] for its in received]

    def reduce(self, tensor: Tensor, op: Any) -> Tensor:
        name = next((name for name in _REDUCTIONS if op == getattr(torch.distributed.ReduceOp, name)), None)
        if name is None:
            raise NotImplementedError(f"`{self._name}` on XLA has only the reductions {', '.join(_REDUCTIONS)}.")
        is_native = tensor.dtype in _DEVICE_DTYPES and name in ("SUM", "AVG", "MIN", "MAX")
        if self._size > 1 and tensor.is_xla and is_native:
            return self._keep(_all_reduce(tensor, name))
        parts = self.gather(tensor)
        if len(shapes := {tuple(part.shape) for part in parts}) > 1:
            raise ValueError(f"`{self._name}` needs the same shape on every rank. Got {sorted(shapes)}.")
        result = functools.reduce(_REDUCTIONS[name], parts)
        return result / self._size if name == "AVG" else result

    def broadcast(self, tensor: Tensor, source: int) -> Tensor:
        import torch_xla.core.xla_model as xm

        if not 0 <= source < self._size:
            raise ValueError(f"`{self._name}` got rank {source} as its source: the ranks are 0 to {self._size - 1}.")
        if self._size == 1:
            return tensor
        if not tensor.is_xla:
            return _broadcast_object(tensor, source)
        _context.on_collective(self._name)
        operand = _either(self._rank == source, tensor.detach(), torch.zeros_like(tensor))
        operand = operand.to(torch.int32) if operand.dtype == torch.bool else operand
        return self._keep(_finish(xm.all_reduce("sum", operand), tensor.device))

    def _keep(self, result: Tensor) -> Tensor:
        self.last_result = result
        return result
