import builtins
import os
from collections.abc import Generator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import Module
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.strategies.launchers.supervised.board import _own_progress
from lightning.fabric.strategies.launchers.supervised.worker import _own_optimizers
from lightning.fabric.utilities.types import _PATH, ReduceOp
from lightning.fabric.utilities.xla.batchnorm import _sync_batch_norms
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce, _lazy_collectives
from lightning.fabric.utilities.xla.gradients import _accumulating_gradients
from lightning.fabric.utilities.xla.loader import _device_loader
from lightning.fabric.utilities.xla.module import _clear_for_broadcast, _keep_parameters
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects, _named_barrier
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _require_several_devices, _set_rank
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning.pytorch.utilities.rank_zero import rank_zero_warn
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    """
    Args:
        pad_eval: Whether to repeat some validation and test rows, so that all ranks get equally many. With ``False``
            each row counts once, and ranks may run different numbers of steps, so a step can't hold a collective.
    """

    _pad_eval = True

    def __init__(
        self,
        accelerator: Optional["pl.accelerators.Accelerator"] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[Union[XLACheckpointIO, _WrappingCheckpointIO]] = None,
        precision_plugin: Optional[XLAPrecision] = None,
        debug: bool = False,
        sync_module_states: bool = True,
        pad_eval: bool = True,
        **_: Any,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision_plugin, debug, sync_module_states
        )
        if not isinstance(pad_eval, bool):
            raise TypeError(f"`pad_eval` should be True or False. Got {pad_eval!r}.")
        self._pad_eval = pad_eval

    @override
    def _setup_model(self, model: Module) -> Module:  # type: ignore
        if self._sync_module_states and not self.is_global_zero:
            _clear_for_broadcast(model)
        return model

    @override
    def process_dataloader(self, dataloader: object) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj

    @override
    def setup_distributed(self) -> None:
        _require_several_devices("XLAStrategy", self.parallel_devices)
        _set_rank(self.global_rank)

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if not self._launched:  # the main process must not start the XLA runtime, or no later stage can
            if getattr(self._launcher, "_lost_state", False):
                rank_zero_warn(
                    f"No checkpoint was saved to {str(filepath)!r}: the XLA workers failed, and sent back no trained"
                    " state. Resume from the last checkpoint that they saved."
                )
            else:
                self.checkpoint_io.save_checkpoint(checkpoint, filepath, storage_options=storage_options)
            return

        original(XLAStrategy.save_checkpoint)(self, checkpoint, filepath, storage_options)

    @override
    def setup_optimizers(self, trainer: "pl.Trainer") -> None:
        super().setup_optimizers(trainer)
        self.optimizers, self.lr_scheduler_configs = _own_optimizers(self.optimizers, self.lr_scheduler_configs)

    @override
    def teardown(self) -> None:
        with _keep_parameters(self.lightning_module):
            super().teardown()
        # A worker keeps its rank for the hooks that follow, such as `on_fit_end`
        self._launched = self._launched and _own_progress() is not None
        os.environ.pop("PT_XLA_DEBUG", None)

    @override
    def model_to_device(self) -> None:
        with _keep_parameters(self.model):
            original(XLAStrategy.model_to_device)(self)
        _sync_batch_norms(self.model, every_layer=self._layer_sync is not None)  # type: ignore[arg-type]

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    @override
    def reduce(
        self,
        output: Union[Tensor, Any],
        group: Optional[Any] = None,
        reduce_op: Optional[Union[ReduceOp, str]] = "mean",
    ) -> Tensor:
        return _all_reduce(output, reduce_op) if self._launched else output

    @override
    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        if not self._launched:
            return decision
        decisions = _gather_objects(bool(decision), "reduce_boolean_decision") or []
        return builtins.all(decisions) if all else any(decisions)

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        if not self._launched:
            return tensor
        in_training_step = getattr(self.lightning_module, "_current_fx_name", None) == "training_step"
        with _lazy_collectives() if in_training_step else nullcontext():  # a step stays one graph
            return _all_gather(tensor, sync_grads)

    @override
    @contextmanager
    def block_backward_sync(self) -> Generator:
        with _accumulating_gradients():
            yield

    @override
    def remove_checkpoint(self, filepath: _PATH) -> None:
        if self.is_global_zero:  # which saved it, and need not be local rank 0 of any host
            self.checkpoint_io.remove_checkpoint(filepath)
