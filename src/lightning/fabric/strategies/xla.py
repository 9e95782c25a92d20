from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLACheckpointIO, XLAPrecision
from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.launchers.supervised.stopping import _exit_if_asked
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.backward_sync import _AveragingSyncControl
from lightning.fabric.utilities.gradients import _on_averaged_gradients
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.replicas import _owners_in
from lightning.fabric.utilities.streams import _checked
from lightning.fabric.utilities.types import _PATH, Optimizable, ReduceOp
from lightning.fabric.utilities.xla.batch_loader import _batch_loader
from lightning.fabric.utilities.xla.checkpoint_plugins import _ANY_CHECKPOINT_IO, _saving_from_host
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce
from lightning.fabric.utilities.xla.distributed.reads import _stop_watching_reads
from lightning.fabric.utilities.xla.gradients import _average_gradients, _finish_backward
from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl
from lightning.fabric.utilities.xla.module import _clear_for_broadcast
from lightning.fabric.utilities.xla.objects import _named_barrier
from lightning.fabric.utilities.xla.patches.alike_graphs import _before_telling_the_rank, _note_optimizer_step
from lightning.fabric.utilities.xla.ranks import _broadcast, _enter_rank
from lightning.fabric.utilities.xla.replicas import _refuse_norm_of_shards, _replicas_differ, _sparing_shards
from lightning.fabric.utilities.xla.slowness import _XLA_STEP_WATCH
from lightning.fabric.utilities.xla.two_ranks.siblings import _refuse_optimizers_of_sibling
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    """
    Args:
        sharded_streams: Whether an iterable, which no sampler can share, gives each rank its own part already. With
            ``False`` every rank must read the same batches in the same order, and they are dealt out. With ``None``
            its first pass shows which is so. A dataset's attribute ``sharded_stream`` overrides this.

    """

    _graph_control = _XLAGraphControl()
    _step_watch = _XLA_STEP_WATCH
    _takes_optimizers_any_time = True
    _has_drifted = False

    def __init__(
        self,
        accelerator: Optional[Accelerator] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[XLACheckpointIO] = None,
        precision: Optional[XLAPrecision] = None,
        sync_module_states: bool = True,
        sharded_streams: Optional[bool] = None,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision, sync_module_states
        )
        self._backward_sync_control = _AveragingSyncControl(_finish_backward)  # type: ignore[assignment]
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @property
    @override
    def global_rank(self) -> int:
        _before_telling_the_rank()
        return original(XLAStrategy.global_rank.fget)(self)

    @property
    @override
    def local_rank(self) -> int:
        _before_telling_the_rank()
        return original(XLAStrategy.local_rank.fget)(self)

    @override
    def setup_environment(self) -> None:
        original(XLAStrategy.setup_environment)(self)
        _enter_rank(self)

    @override
    def module_to_device(self, module: Module) -> None:
        with _keep_parameters(module):
            original(XLAStrategy.module_to_device)(self, module)

    @override
    def setup_module(self, module: Module) -> Module:
        self._backward_sync_control.watch(module)  # type: ignore[union-attr]
        with _sparing_shards(self, module):
            if self._sync_module_states:
                _clear_for_broadcast(module, receives=not self.is_global_zero)
            return original(XLAStrategy.setup_module)(self, module)

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        _refuse_optimizers_of_sibling([optimizer])
        self._backward_sync_control.watch(optimizer)  # type: ignore[union-attr]
        return optimizer

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _batch_loader(dataloader, self.root_device)

    @override
    def clip_gradients_norm(
        self,
        module: Module,
        optimizer: Optimizer,
        max_norm: Union[float, int],
        norm_type: Union[float, int] = 2.0,
        error_if_nonfinite: bool = True,
    ) -> Tensor:
        _refuse_norm_of_shards(self.precision.main_params(optimizer))
        with _on_averaged_gradients(optimizer, _average_gradients):
            if error_if_nonfinite:  # this reads the norm, which would run the all-reduce once more
                self._graph_control.flush()
            return super().clip_gradients_norm(module, optimizer, max_norm, norm_type, error_if_nonfinite)

    @override
    def clip_gradients_value(self, module: Module, optimizer: Optimizer, clip_val: Union[float, int]) -> None:
        with _on_averaged_gradients(optimizer, _average_gradients):
            super().clip_gradients_value(module, optimizer, clip_val)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = super().optimizer_step(optimizer, **kwargs)
        _exit_if_asked()
        _stop_watching_reads()
        _note_optimizer_step()
        return result

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast(obj, src) if self._launched else obj

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        return _all_gather(tensor, sync_grads) if self._launched else tensor

    @override
    def all_reduce(
        self, output: Union[Tensor, Any], group: Optional[Any] = None, reduce_op: Optional[Union[ReduceOp, str]] = None
    ) -> Tensor:
        return _all_reduce(output, reduce_op) if self._launched else output

    checkpoint_io = _ANY_CHECKPOINT_IO

    @override
    def save_checkpoint(
        self,
        path: _PATH,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any] = None,
        filter: Optional[dict[str, Callable[[str, Any], bool]]] = None,
    ) -> None:
        if self._launched and not self._has_drifted:
            self._has_drifted = _replicas_differ(_owners_in(state))
        with _saving_from_host(self):
            original(XLAStrategy.save_checkpoint)(self, path, state, storage_options, filter)
