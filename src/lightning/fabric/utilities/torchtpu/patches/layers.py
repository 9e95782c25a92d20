"""What PyTorch's own layers and tools need to be right on TorchTPU."""

import functools
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.autograd import Function
from torch.nn import SyncBatchNorm

from lightning.fabric.utilities.batch_norm import _normalize
from lightning.fabric.utilities.torchtpu.collectives import _stack_ranks
from lightning.fabric.utilities.torchtpu.runtime import _tpu


def _note_initialized() -> None:
    _tpu()._initialized = True


def _sync_batch_norm() -> None:
    forward = SyncBatchNorm.forward

    @functools.wraps(forward)
    def synced(layer: SyncBatchNorm, input: Tensor) -> Tensor:
        if not (layer.training and input.device.type == "tpu" and dist.is_initialized()):
            return forward(layer, input)
        return _normalize(layer, input, lambda own: _Gather.apply(own, layer.process_group))

    SyncBatchNorm.forward = synced  # type: ignore[method-assign,assignment]


class _Gather(Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, group: Any) -> Tensor:
        context.group = group
        return _stack_ranks(tensor, group)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        total = gradient.clone()
        dist.all_reduce(total, group=context.group)
        return total[dist.get_rank(context.group)], None
