"""Stands in for TorchTPU's process group, through the host and gloo. It refuses what that one refuses."""

import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]

from lightning_tpu.emulator import EmulatorError

_Op = dist.ReduceOp


class EmulatedGroup(dist.ProcessGroup):
    supports_splitting = False

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg,arg-type]
        self._hosts = dist.ProcessGroupGloo(store, rank, size, timeout)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("tpu")]

    @property
    def group_name(self) -> Any:
        return dist.distributed_c10d._world.pg_names[self]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    def getBackendName(self) -> str:
        return "tpu_dist"

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:  # type: ignore[override]
        (tensor,) = tensors
        return _write([tensor], [self._combine(tensor, opts)])

    def broadcast(self, tensors: Any, opts: Any) -> Any:  # type: ignore[override]
        (tensor,) = tensors
        return _write([tensor], [self._stack("broadcast", tensor)[opts.rootRank]])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:  # type: ignore[override]
        if any(output.shape != inputs[0].shape for output in outputs[0]):
            raise RuntimeError("TorchTPU's group gathers only tensors of one shape.")
        return _write(outputs[0], self._stack("all_gather", inputs[0]))

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Any:  # type: ignore[override]
        ranks = self._stack("gather", inputs[0])
        return _write(outputs[0], ranks) if outputs else _write([], [])

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Any:  # type: ignore[override]
        offer = torch.stack(inputs[0] if inputs else outputs * self.size())
        return _write(outputs, [self._stack("scatter", offer)[opts.rootRank, self.rank()]])

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [tensor])

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _write(outputs, [self._stack("all_gather", tensor) for tensor in inputs])

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _write(outputs, [self._combine(tensor, opts).view(self.size(), -1)[self.rank()] for tensor in inputs])

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:  # type: ignore[override]
        return self.reduce_scatter_single_coalesced(outputs, [torch.stack(parts) for parts in inputs], opts)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:  # type: ignore[override]
        return _write(outputs, self._stack("all_to_all", torch.stack(inputs))[:, self.rank()])

    def all_to_all_single(self, output: Tensor, tensor: Tensor, *_: Any) -> Any:
        return _write([output], [self._stack("all_to_all", tensor).view(self.size(), self.size(), -1)[:, self.rank()]])

    def barrier(self, opts: Any = None) -> Any:  # type: ignore[override]
        self._exchange(torch.zeros(1, device="cpu"), "barrier")
        return _write([], [])

    def reduce(self, *_: Any) -> NoReturn:  # type: ignore[override]
        raise RuntimeError("TorchTPU's group does not support `reduce`.")

    def allreduce_coalesced(self, *_: Any) -> NoReturn:  # type: ignore[override]
        raise RuntimeError("TorchTPU's group does not support a coalesced `all_reduce`.")

    # The names under which PyTorch before 2.13 calls them
    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced  # type: ignore[assignment]
    _reduce_scatter_base, reduce_scatter_tensor_coalesced = reduce_scatter_single, reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]

    def _combine(self, tensor: Tensor, opts: Any) -> Tensor:
        operation = _Op.SUM if opts is None else opts.reduceOp
        known = ((_Op.SUM, "sum"), (_Op.AVG, "mean"), (_Op.MAX, "amax"), (_Op.MIN, "amin"), (_Op.PRODUCT, "prod"))
        name = next((name for its, name in known if operation == its), None)
        if name is None or (tensor.element_size() == 8 and name not in ("sum", "mean")):
            raise RuntimeError(f"TorchTPU's group does not support this reduction of {tensor.dtype}.")
        ranks = self._stack(name, tensor)
        return (ranks.sum(0) / self.size() if name == "mean" else getattr(ranks, name)(0)).to(tensor.dtype)

    def _stack(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.device.type != "tpu":
            raise RuntimeError(f"No backend type associated with device type {tensor.device.type}")
        return self._exchange(tensor.detach().cpu(), name)

    @torch.inference_mode(False)
    def _exchange(self, tensor: Tensor, name: str) -> Tensor:
        call = f"{name} of {tensor.dtype}{list(tensor.shape)}"
        if len(self._all_gather(torch.tensor([zlib.crc32(call.encode())], device="cpu")).unique()) > 1:
            raise EmulatorError(f"The ranks have entered mismatched collectives, this one {call}. A TPU would hang.")
        data = tensor.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)
        return self._all_gather(data).view(-1).view(tensor.dtype).view(self.size(), *tensor.shape)

    def _all_gather(self, tensor: Tensor) -> Tensor:
        ranks = tensor.new_empty(self.size(), *tensor.shape)
        self._hosts.allgather([list(ranks)], [tensor]).wait()  # type: ignore[attr-defined]
        return ranks


@torch.no_grad()
def _write(targets: Sequence[Tensor], values: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result([
        target.copy_(value.reshape(target.shape)) for target, value in zip(targets, values, strict=True)
    ])
    return _create_work_from_future(future)
