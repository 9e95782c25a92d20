"""A process group that needs neither a port nor a store, and serves CPU and XLA tensors."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NoReturn, Optional

import torch
import torch.distributed as dist
from torch import Tensor

from lightning.fabric.utilities.xla.collectives import _lazy_collectives
from lightning.fabric.utilities.xla.distributed.exchange import _Exchange
from lightning.fabric.utilities.xla.distributed.reads import _watch_reads
from lightning.fabric.utilities.xla.objects import _named_barrier
from lightning.fabric.utilities.xla.patches.alike_graphs import _before_ranks_part, _before_telling_the_rank
from lightning.fabric.utilities.xla.rank_as_data import _either, _row


def _calling_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


@dataclass
class _Member:
    """A rank, as all of its groups know it."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    # The only one that can run collectives
    thread: Optional[tuple[int, int]] = field(default_factory=_calling_thread)
    # Whether a collective on the device should wait for the rest of a step
    is_in_step: Callable[[], bool] = lambda: True
    # XLA drops a collective whose result is gone, as that of `gather` is on all ranks but one
    last_result: Optional[Tensor] = None


class _Done(dist.Work):
    """XLA orders a graph by its data, so a result can be used at once."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> Any:
        future: Any = torch.futures.Future()
        future.set_result(self._tensors)
        return future


class _XLAProcessGroup(dist.ProcessGroup):
    """All ranks, or the calling one alone. The methods are those that the functions of ``torch.distributed`` call."""

    def __init__(self, member: _Member, alone: bool, name: str) -> None:
        super().__init__(*((0, 1) if alone else (member.rank, member.world_size)))  # type: ignore
        self.member = member
        self._name = name

    def __reduce__(self) -> tuple:
        """A module that keeps its group can still be copied, saved, and sent to the main process."""
        return getattr, (dist.group, "WORLD")

    def __deepcopy__(self, memo: dict) -> "_XLAProcessGroup":
        return self

    @property
    def group_name(self) -> str:
        return self._name

    def rank(self) -> int:
        _before_telling_the_rank()
        return super().rank()

    def getGroupName(self) -> str:
        return self._name

    def getBackendName(self) -> str:
        return "xla"

    def allreduce(self, tensors: Any, opts: Any = None) -> _Done:  # type: ignore[override]
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        with self._call("all_reduce") as exchange:
            return _fill(tensors, [exchange.reduce(tensor, _operation(opts)) for tensor in tensors])

    allreduce_coalesced = allreduce  # type: ignore[assignment]

    def reduce(self, tensors: list[Tensor], opts: Any) -> _Done:  # type: ignore[override]
        with self._call("reduce") as exchange:
            results = [exchange.reduce(tensor, _operation(opts)) for tensor in tensors]
            return _fill(tensors, [_either(opts.rootRank == self.rank(), *pair) for pair in zip(results, tensors)])

    def broadcast(self, tensors: list[Tensor], opts: Any) -> _Done:  # type: ignore[override]
        with self._call("broadcast") as exchange:
            return _fill(tensors, [exchange.broadcast(tensor, opts.rootRank) for tensor in tensors])

    def allgather(self, outputs: Any, inputs: list[Tensor], opts: Any = None) -> _Done:  # type: ignore[override]
        with self._call("all_gather") as exchange:
            gather = exchange.gather if _are_alike(outputs[0]) else exchange.gather_on_host
            return _fill(outputs[0], gather(inputs[0]))

    def _allgather_base(self, output: Tensor, input: Tensor, opts: Any = None) -> _Done:
        with self._call("all_gather_into_tensor") as exchange:
            return _fill([output], [torch.stack(list(exchange.gather(input)))])

    def allgather_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> _Done:  # type: ignore[override]
        with self._call("all_gather_coalesced") as exchange:
            by_rank = zip(*map(exchange.gather, inputs))
            return _fill([output for its in outputs for output in its], [part for its in by_rank for part in its])

    def gather(self, outputs: Any, inputs: list[Tensor], opts: Any) -> _Done:  # type: ignore[override]
        with self._call("gather") as exchange:
            parts = exchange.gather(inputs[0])
            _before_ranks_part()
            return _fill(outputs[0], parts) if opts.rootRank == self.rank() else _Done([])

    def scatter(self, outputs: list[Tensor], inputs: Any, opts: Any) -> _Done:  # type: ignore[override]
        with self._call("scatter") as exchange:
            offered = torch.stack(self._one_per_rank(inputs[0] if inputs else outputs * self.size()))
            return _fill(outputs, [_row(exchange.broadcast(offered, opts.rootRank), self.rank())])

    def reduce_scatter(self, outputs: list[Tensor], inputs: Any, opts: Any = None) -> _Done:  # type: ignore[override]
        with self._call("reduce_scatter") as exchange:
            parts = [part.flatten() for part in self._one_per_rank(inputs[0])]
            whole = exchange.reduce(torch.cat(parts), _operation(opts))
            if _are_alike(parts):
                return _fill(outputs, [_row(whole.view(len(parts), len(parts[0])), self.rank())])
            _before_ranks_part()
            return _fill(outputs, [whole.split([len(part) for part in parts])[self.rank()]])

    def _reduce_scatter_base(self, output: Tensor, input: Tensor, opts: Any = None) -> _Done:  # type: ignore[override]
        with self._call("reduce_scatter_tensor") as exchange:
            parts = exchange.reduce(input, _operation(opts)).reshape(self.size(), -1)
            return _fill([output], [_row(parts, self.rank())])

    def allgather_into_tensor_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> _Done:
        for output, input in zip(outputs, inputs):
            self._allgather_base(output, input)
        return _Done(outputs)

    def reduce_scatter_tensor_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> _Done:
        for output, input in zip(outputs, inputs):
            self._reduce_scatter_base(output, input, opts)
        return _Done(outputs)

    def alltoall(self, outputs: Any, inputs: list[Tensor], opts: Any = None) -> _Done:  # type: ignore[override]
        with self._call("all_to_all") as exchange:
            self._one_per_rank(inputs)
            is_even = inputs[0].is_xla and _are_alike([*inputs, *outputs])
            offers = exchange.gather(torch.stack(inputs)) if is_even else exchange.gather_on_host(inputs)
            return _fill(outputs, [_row(offer, self.rank()) for offer in offers])

    def alltoall_base(  # type: ignore[override]
        self, output: Tensor, input: Tensor, output_sizes: list[int], input_sizes: list[int], opts: Any = None
    ) -> _Done:
        with self._call("all_to_all_single") as exchange:
            if output_sizes or input_sizes:  # this rank can't tell whether the others' parts are even
                offers: Any = exchange.gather_on_host(input.split(input_sizes or len(input) // self.size()))
            else:
                offers = exchange.gather(input.unflatten(0, (self.size(), -1)))
            return _fill([output], [torch.cat([_row(offer, self.rank()) for offer in offers])])

    def barrier(self, opts: Any = None) -> _Done:  # type: ignore[override]
        with self._call("barrier"):
            if self.size() > 1:
                _named_barrier(None)
        return _Done([])

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier()

    def send(self, *_: Any) -> NoReturn:  # type: ignore[override]
        _refuse_pairs("send")

    def recv(self, *_: Any) -> NoReturn:  # type: ignore[override]
        _refuse_pairs("recv")

    recv_anysource = recv  # type: ignore[assignment]

    def _one_per_rank(self, tensors: list[Tensor]) -> list[Tensor]:
        if len(tensors) != self.size():
            raise ValueError(f"Expected a list with one tensor for each of {self.size()} ranks. Got {len(tensors)}.")
        return tensors

    @contextmanager
    def _call(self, function: str) -> Iterator[_Exchange]:
        name, member = f"torch.distributed.{function}", self.member
        if self.size() > 1 and member.thread != _calling_thread():
            raise RuntimeError(
                f"`{name}` would hang here: on XLA, only a rank's own thread can run a collective. A data loader's"
                " thread and workers, and other threads, can ask only for the rank and the world size. Move the call"
                " to a hook such as `setup`, or to the training loop."
            )
        if self.size() > 1 and dist.is_initialized() and dist.get_world_size() == 1:
            raise RuntimeError(f"`{name}` would hang here, where one rank acts for all. Use the default group.")
        exchange = _Exchange(name, self.rank(), self.size())
        is_lazy = member.is_in_step()
        with torch.no_grad(), _lazy_collectives() if is_lazy else nullcontext():
            yield exchange
        if is_lazy and exchange.last_result is not None:
            member.last_result = exchange.last_result
            _watch_reads()


def _operation(opts: Any) -> Any:
    return dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)


def _are_alike(tensors: Iterable[Tensor]) -> bool:
    return len({tensor.shape for tensor in tensors}) == 1


def _fill(targets: list[Tensor], values: Sequence[Tensor]) -> _Done:
    if [target.numel() for target in targets] != [value.numel() for value in values]:
        expected, given = ([tuple(tensor.shape) for tensor in tensors] for tensors in (values, targets))
        raise ValueError(f"The collective gives tensors of the shapes {expected}, which don't fit into {given}.")
    # As with other backends, autograd does not notice the write
    with torch.autograd._unsafe_preserve_version_counter(tuple(item for item in targets if not item.is_inference())):
        for target, value in zip(targets, values):
            target.copy_(value.reshape(target.shape))
    return _Done(targets)


def _refuse_pairs(function: str) -> NoReturn:
    raise NotImplementedError(
        f"`torch.distributed.{function}` and `i{function}` are not available on XLA, where every rank takes part in"
        " each exchange. Use `broadcast`, `all_gather` or `all_to_all` on all ranks."
    )
