"""The strategies' collectives on TorchTPU. Tensors go through its group, and objects through the hosts.

In a compiled step they run outside the graph, since they also do work on the host.

"""

import io
import pickle
from abc import ABC
from typing import Any, Optional, Union

import torch
import torch.distributed as dist
from torch import Tensor

from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.tensor_pickler import _DevicePickler
from lightning.fabric.utilities.torchtpu.joining import _host_group, _join_ranks
from lightning.fabric.utilities.torchtpu.runtime import _device
from lightning.fabric.utilities.types import ReduceOp

_NAME_SIZE = 128
_UNNAMED = "barrier(None)"


@torch._disable_dynamo
@torch.inference_mode(False)
def _meet(name: str) -> None:
    """Waits for all ranks, and checks that they have come for the same thing."""
    _context.on_collective(name)
    own = torch.frombuffer(bytearray(name.encode()[:_NAME_SIZE].ljust(_NAME_SIZE)), dtype=torch.uint8)
    ranks = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(ranks, own, group=_host_group())
    names = [bytes(its.tolist()).decode(errors="replace").rstrip() for its in ranks]
    others = set(names) - {_UNNAMED}
    if len(others) > 1 or (_UNNAMED in names and not all(its.startswith("barrier(") for its in others)):
        listing = "".join(f"\n  rank {rank}: {its}" for rank, its in enumerate(names))
        raise RuntimeError(
            f"The ranks have entered mismatched collectives:{listing}\nLook for a `barrier()` or `broadcast()`, or a"
            " call that holds one such as `save_checkpoint()`, that only some ranks reach."
        )


@torch._disable_dynamo
def _broadcast_object(obj: Any, src: int) -> Any:
    """Tensors from the source's chip arrive on the receiver's."""
    if not 0 <= src < dist.get_world_size():
        raise ValueError(f"Can't broadcast from `src={src}`: the ranks are 0 to {dist.get_world_size() - 1}.")
    data = io.BytesIO()
    _DevicePickler(data, protocol=5).dump(obj if dist.get_rank() == src else None)
    _meet(f"broadcast(src={src})")
    message = [data.getvalue()]
    with torch.inference_mode(False), torch.device("cpu"):
        dist.broadcast_object_list(message, src, group=_host_group())
    return pickle.loads(message[0])  # noqa: S301


@torch._disable_dynamo
def _all_reduce(value: Any, group: Optional[Any], operation: Union[ReduceOp, str, None]) -> Any:
    """In place, if the tensor is on the chip and can hold the result."""
    if not isinstance(value, Tensor) or _host_group() is None:
        return value
    _context.on_collective("all_reduce")
    if operation is None or isinstance(operation, str):
        operation = getattr(ReduceOp, (operation or "sum").upper().replace("MEAN", "AVG"))
    tensor = value.to(_device(), torch.int32 if value.dtype == torch.bool else value.dtype)
    if operation == ReduceOp.AVG and not (tensor.is_floating_point() or tensor.is_complex()):
        return _all_reduce(value.clone(), group, "sum") / dist.get_world_size(group)
    if tensor.element_size() == 8 and operation in (ReduceOp.MIN, ReduceOp.MAX):  # not every release can reduce these
        ranks = _stack_ranks(tensor, group)
        tensor.copy_(ranks.amin(0) if operation == ReduceOp.MIN else ranks.amax(0))
    else:
        dist.all_reduce(tensor, operation, group)  # type: ignore[arg-type]
    return tensor.to(value.device)


@torch._disable_dynamo
def _stack_ranks(tensor: Tensor, group: Optional[Any] = None) -> Tensor:
    ranks = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(ranks, tensor.contiguous(), group)
    return torch.stack(ranks)


class _TorchTPUCollectives(ABC):
    """The methods that Trainer's and Fabric's parallel strategies have in common.

    Like them it derives from ``ABC``, or a strategy could not take a class that has it.

    """

    def _setup_distributed(self) -> None:
        self._set_world_ranks()
        _join_ranks(self.cluster_environment, self.num_processes, self._timeout)

    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if _host_group() is not None:
            _meet(f"barrier({name!r})")

    @torch._disable_dynamo
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        _context.on_collective("all_gather")
        on_chip = tensor if _host_group() is None else tensor.to(_device())
        return super().all_gather(on_chip, group, sync_grads).to(tensor.device)  # type: ignore[misc]

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return obj if _host_group() is None else _broadcast_object(obj, src)
