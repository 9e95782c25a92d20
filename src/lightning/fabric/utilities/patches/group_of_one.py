"""The default group of ``torch.distributed`` for a rank that holds the data of all, or that works alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]
from torch.distributed import distributed_c10d as c10d


class _GroupOfOne(dist.ProcessGroup):
    """Its size is 1, so gathers and reductions add nothing. Its rank, broadcasts and barriers are the real ones."""

    def __init__(self, rank: int, broadcast: Callable, barrier: Callable, on_call: Callable[[str], None]) -> None:
        super().__init__(0, 1)  # type: ignore[call-arg,arg-type]
        self._broadcast, self._barrier, self._on_call = broadcast, barrier, on_call
        world, name = c10d._world, f"rank-{rank}-alone"
        world.pg_map[self] = (dist.get_backend() if dist.is_initialized() else "undefined", dist.HashStore())
        world.pg_names[self], world.pg_group_ranks[self] = name, {rank: rank}
        self._name, self._rank = name, rank

    def rank(self) -> int:
        return self._rank

    @property
    def group_name(self) -> Any:
        return self._name

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]  # for objects

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:  # type: ignore[override]
        return self._write("all_reduce", [], [])

    def reduce(self, tensors: Any, opts: Any) -> Any:  # type: ignore[override]
        return self._write("reduce", [], [])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:  # type: ignore[override]
        if len(outputs[0]) != 1:
            raise ValueError(
                f"`all_gather` got a list for {len(outputs[0])} ranks, but here each rank holds the rows of all, and"
                " the world's size is 1. Ask for the size where you gather, or leave the gathering out."
            )
        return self._write("all_gather", outputs[0], inputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self._write("all_gather_into_tensor", [output], [tensor])

    _allgather_base = all_gather_single  # type: ignore[assignment]  # its name before PyTorch 2.13

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Any:  # type: ignore[override]
        return self._write("gather", outputs[0] if outputs else [], inputs)

    def broadcast(self, tensors: Any, opts: Any) -> Any:  # type: ignore[override]
        return self._write("broadcast", tensors, self._broadcast(list(tensors), opts.rootRank))

    def barrier(self, opts: Any = None) -> Any:  # type: ignore[override]
        self._barrier()
        return self._write("barrier", [], [])

    @torch.no_grad()
    def _write(self, name: str, targets: Sequence[Tensor], values: Sequence[Tensor]) -> Any:
        self._on_call(f"torch.distributed.{name}")
        future: Any = torch.futures.Future()
        future.set_result([target.copy_(value.reshape(target.shape)) for target, value in zip(targets, values)])
        return _create_work_from_future(future)


@contextmanager
def _with_default_group(group: Any) -> Iterator[None]:
    real, c10d._world.default_pg = c10d._world.default_pg, group
    try:
        yield
    finally:
        c10d._world.default_pg = real


def _without_other_ranks() -> AbstractContextManager:
    """For one device in a process that has a default group, through which torchmetrics and others would sync."""
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return nullcontext()
    return _with_default_group(_GroupOfOne(0, lambda tensors, _: tensors, lambda: None, lambda _: None))
