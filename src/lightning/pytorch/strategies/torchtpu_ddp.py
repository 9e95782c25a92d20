from typing import Any, Optional, Union

from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from typing_extensions import override

from lightning.fabric.utilities.torchtpu.collectives import _all_reduce, _TorchTPUCollectives
from lightning.fabric.utilities.types import ReduceOp
from lightning.pytorch.strategies.ddp import DDPStrategy
from lightning.pytorch.strategies.single_torchtpu import _OnTorchTPU


class _TorchTPURanks(_TorchTPUCollectives, _OnTorchTPU):
    """What TorchTPU's parallel strategies have in common."""

    def _set_world_ranks(self) -> None:
        self.set_world_ranks()

    def reduce(
        self, tensor: Tensor, group: Optional[Any] = None, reduce_op: Optional[Union[ReduceOp, str]] = "mean"
    ) -> Tensor:
        return _all_reduce(tensor, group, reduce_op)


class TorchTPUDDPStrategy(_TorchTPURanks, DDPStrategy):
    """Strategy for data-parallel training on several TPU chips through TorchTPU."""

    @override
    def setup_distributed(self) -> None:
        self._setup_distributed()

    @override
    def determine_ddp_device_ids(self) -> None:
        """With ids, the module would be wrapped on a CUDA stream."""

    @override
    def _setup_model(self, model: Module) -> DistributedDataParallel:
        if not getattr(model, "automatic_optimization", True):  # where a backward seldom reaches all weights
            self._ddp_kwargs.setdefault("find_unused_parameters", not self._ddp_kwargs.get("static_graph"))
        return super()._setup_model(model)

    @override
    def post_backward(self, closure_loss: Tensor) -> None:
        super().post_backward(closure_loss)
        if isinstance(self.model, DistributedDataParallel) and self.model.require_backward_grad_sync:
            _refuse_unaveraged_gradients(self.model)


def _refuse_unaveraged_gradients(model: DistributedDataParallel) -> None:
    """DDP would let the optimizer step, and complain only in the next forward, if there is one."""
    try:
        model._check_reducer_finalized()
    except RuntimeError as error:
        weights = model.module.named_parameters()
        name = next((name for name, weight in weights if weight.requires_grad and weight.grad is None), None)
        raise RuntimeError(
            f"{f'The parameter {name!r}' if name else 'A parameter'} got no gradient on this rank, so DDP can't average"
            " the others. Freeze it with `requires_grad_(False)`, or pass"
            " `strategy='ddp_find_unused_parameters_true'`."
        ) from error
