import signal
from typing import TYPE_CHECKING, Any, Optional, Union

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.types import Optimizable, ReduceOp
from lightning.fabric.utilities.xla.batchnorm import _sync_batch_norms
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce
from lightning.fabric.utilities.xla.gradients import _average_after_each_backward, _on_averaged_gradients
from lightning.fabric.utilities.xla.loader import _device_loader
from lightning.fabric.utilities.xla.module import _clear_for_broadcast, _keep_parameters
from lightning.fabric.utilities.xla.objects import _broadcast_object, _named_barrier
from lightning.fabric.utilities.xla.pod import _ranks_stop_here
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _require_several_devices, _set_rank
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _optimizer_steps = 0

    @override
    def setup_environment(self) -> None:
        _require_several_devices(type(self).__name__, self.parallel_devices)
        self._launched = True
        _set_rank(self.global_rank)
        super().setup_environment()

    @override
    def setup_module(self, module: Module) -> Module:
        if self._sync_module_states and not self.is_global_zero:
            _clear_for_broadcast(module)
        return original(XLAStrategy.setup_module)(self, module)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        return _all_gather(tensor, sync_grads) if self._launched else tensor

    @override
    def all_reduce(
        self, output: Union[Tensor, Any], group: Optional[Any] = None, reduce_op: Optional[Union[ReduceOp, str]] = None
    ) -> Tensor:
        return _all_reduce(output, reduce_op) if self._launched else output

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    @override
    def module_to_device(self, module: Module) -> None:
        with _keep_parameters(module):
            original(XLAStrategy.module_to_device)(self, module)
        _sync_batch_norms(module)

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        _average_after_each_backward(optimizer)
        return optimizer

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = super().optimizer_step(optimizer, **kwargs)
        self._optimizer_steps += 1
        if _ranks_stop_here(self._optimizer_steps, position=self._optimizer_steps, batches=self._optimizer_steps):
            raise SystemExit(128 + signal.SIGTERM)  # on every rank, so a `finally` block can save a checkpoint
        return result

    @override
    def clip_gradients_norm(
        self,
        module: Module,
        optimizer: Optimizer,
        max_norm: Union[float, int],
        norm_type: Union[float, int] = 2.0,
        error_if_nonfinite: bool = True,
    ) -> Tensor:
        import torch_xla.core.xla_model as xm

        with _on_averaged_gradients(optimizer):
            if error_if_nonfinite:  # this reads the norm, which would run the all-reduce once more
                xm.mark_step()
            return super().clip_gradients_norm(module, optimizer, max_norm, norm_type, error_if_nonfinite)

    @override
    def clip_gradients_value(self, module: Module, optimizer: Optimizer, clip_val: Union[float, int]) -> None:
        with _on_averaged_gradients(optimizer):
            super().clip_gradients_value(module, optimizer, clip_val)
