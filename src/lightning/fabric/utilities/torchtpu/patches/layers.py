"""What PyTorch's own layers and tools need to be right on TorchTPU."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.autograd import Function

from lightning.fabric.utilities.torchtpu.collectives import _stack_ranks
from lightning.fabric.utilities.torchtpu.joining import _host_group
from lightning.fabric.utilities.torchtpu.runtime import _tpu


def _note_initialized() -> None:
    _tpu()._initialized = True


def _gather_in_step(tensor: Tensor) -> Tensor:
    return _Gather.apply(tensor)


def _is_one_of_several(tensor: Tensor) -> bool:
    return tensor.device.type == "tpu" and _host_group() is not None


class _Gather(Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return _stack_ranks(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        total = gradient.clone()
        dist.all_reduce(total)
        return total[dist.get_rank()].clone()  # a compiled backward can't take a view
