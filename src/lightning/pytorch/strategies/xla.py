import builtins
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import Module
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.fabric.utilities.gradients import _accumulating_gradients, _backward, _when_backward_ends
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.patches.batch_norms import _choose_layers, _release_layers_of
from lightning.fabric.utilities.pending_writes import _finish_writes
from lightning.fabric.utilities.replicas import _Owners, _owners_of
from lightning.fabric.utilities.streams import _checked
from lightning.fabric.utilities.types import _PATH, ReduceOp
from lightning.fabric.utilities.xla.batch_loader import _batch_loader
from lightning.fabric.utilities.xla.batches import _move_batch
from lightning.fabric.utilities.xla.buffers import _broadcast_buffers
from lightning.fabric.utilities.xla.checkpoint_plugins import _ANY_CHECKPOINT_IO, _saving_from_host
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce, _gather_in_step, _lazy_collectives
from lightning.fabric.utilities.xla.distributed.reads import _stop_watching_reads
from lightning.fabric.utilities.xla.gradients import _average_gradients
from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl
from lightning.fabric.utilities.xla.module import _clear_for_broadcast
from lightning.fabric.utilities.xla.objects import _gather_objects, _named_barrier
from lightning.fabric.utilities.xla.patches.alike_graphs import _before_telling_the_rank, _note_optimizer_step
from lightning.fabric.utilities.xla.patches.metrics import _metrics
from lightning.fabric.utilities.xla.pod import _differs_between_hosts, _is_pod, _result_of_rank_zero
from lightning.fabric.utilities.xla.ranks import _broadcast, _ranks_for
from lightning.fabric.utilities.xla.replicas import _replicas_differ, _sparing_shards
from lightning.fabric.utilities.xla.slowness import _XLA_STEP_WATCH
from lightning.fabric.utilities.xla.two_ranks.siblings import _own_optimizers
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank, _shares_process
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.launchers.supervised.launcher import _has_state_to_save
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.plain_backward import _PlainBackward
from lightning.pytorch.utilities.sharing import _share_for_stage
from lightning.pytorch.utilities.xla.profilers import _profile_first_rank
from lightning.pytorch.utilities.xla.steps import (
    _has_data_hook,
    _is_in_training_batch,
    _loader_options,
)
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    """
    Args:
        pad_eval: By default, validation and testing give the results of one device. With ``True`` they run as with DDP:
            some rows are repeated so that all ranks get equally many, and only logged values and torchmetrics are
            merged. With ``False``, a collective is an error in a step that only some ranks would run.
        sharded_streams: Whether an iterable, which no sampler can share, gives each rank its own part already. With
            ``False`` every rank must read the same batches in the same order, and they are dealt out. With ``None``
            its first pass shows which is so. A dataset's attribute ``sharded_stream`` overrides this.

    """

    _graph_control = _XLAGraphControl()
    _step_watch = _XLA_STEP_WATCH
    _gathers_predictions = True
    _broadcasts_sigterm = False  # it would wait for the device on every step
    _resumes_exactly = True
    _tunes_on_mean_loss = True
    _has_drifted = False

    def __init__(
        self,
        accelerator: Optional["pl.accelerators.Accelerator"] = None,
        parallel_devices: Optional[list[torch.device]] = None,
        checkpoint_io: Optional[Union[XLACheckpointIO, _WrappingCheckpointIO]] = None,
        precision_plugin: Optional[XLAPrecision] = None,
        debug: bool = False,
        sync_module_states: bool = True,
        pad_eval: Optional[bool] = None,
        sharded_streams: Optional[bool] = None,
        **_: Any,
    ) -> None:
        original(XLAStrategy.__init__)(
            self, accelerator, parallel_devices, checkpoint_io, precision_plugin, debug, sync_module_states
        )
        self._pad_eval = _checked("pad_eval", pad_eval)
        self._sharded_streams = _checked("sharded_streams", sharded_streams)
        self._plain_backward = _PlainBackward()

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

    # The start and the end of a stage

    @override
    def connect(self, model: "pl.LightningModule") -> None:
        super().connect(model)
        _profile_first_rank(getattr(model._trainer, "profiler", None))

    @override
    def setup_environment(self) -> None:
        # Some builds of torch have no `torch.distributed`
        from lightning.fabric.utilities.xla.patches.default_group import _join_default_group

        original(XLAStrategy.setup_environment)(self)
        _join_default_group(lambda: _is_in_training_batch(self.lightning_module))
        self._ranks = _ranks_for(self)

    @override
    def setup_distributed(self) -> None:
        if _shares_process():
            _set_thread_rank(self.global_rank)
            return
        original(XLAStrategy.setup_distributed)(self)

    @override
    def setup(self, trainer: "pl.Trainer") -> None:
        with _sparing_shards(self, trainer.lightning_module):
            original(XLAStrategy.setup)(self, trainer)
        self._plain_backward.watch(trainer, lambda: _average_gradients(self._weight_owners(), after_backward=True))

    @override
    def model_to_device(self) -> None:
        with _keep_parameters(self.model):
            original(XLAStrategy.model_to_device)(self)
        if self._layer_sync is not None and self.model is not None:
            _choose_layers(self.model, _gather_in_step)

    @override
    def _setup_model(self, model: Module) -> Module:  # type: ignore
        if self._sync_module_states:
            _clear_for_broadcast(model, receives=not self.is_global_zero)
        return model

    @override
    def setup_optimizers(self, trainer: "pl.Trainer") -> None:
        super().setup_optimizers(trainer)
        self.optimizers, self.lr_scheduler_configs = _own_optimizers(self.optimizers, self.lr_scheduler_configs)

    @override
    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        _finish_writes(self._checkpoint_io)  # a callback may just have saved, in a worker that is about to end

    @override
    def teardown(self) -> None:
        # A worker keeps its rank for the hooks that follow, such as `on_fit_end`, and a script for its next stage
        keeps_rank = (self._launched and _current.progress is not None) or _is_script_rank()
        self._plain_backward.release()
        _release_layers_of(self.lightning_module)
        with _keep_parameters(self.lightning_module):
            original(XLAStrategy.teardown)(self)
        self._launched = keeps_rank

    # Batches

    @override
    def process_dataloader(self, dataloader: object) -> "MpDeviceLoader":
        share = partial(_share_for_stage, module=self.lightning_module)
        return _batch_loader(dataloader, self.root_device, share=share, **_loader_options(self.lightning_module))

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        module = self.lightning_module
        # `root_device` asks torch_xla each time, which is slow
        device = device or (module.device if module is not None and module.device.type == "xla" else self.root_device)
        if module is None or torch.device(device).type != "xla" or _has_data_hook(module, "transfer_batch_to_device"):
            return super().batch_to_device(batch, device, dataloader_idx)
        return module._call_batch_hook("on_after_batch_transfer", _move_batch(batch, device), dataloader_idx)

    # Gradients and replicas. The precision plugin averages after a backward.

    @override
    @contextmanager
    def block_backward_sync(self) -> Generator:
        with _accumulating_gradients():
            yield

    @override
    def backward(self, *args: Any, **kwargs: Any) -> Tensor:
        with _overriding(self._plain_backward, is_paused=True):
            return super().backward(*args, **kwargs)

    @override
    def pre_backward(self, closure_loss: Tensor) -> None:
        if self._has_own_backward() and closure_loss.requires_grad:
            closure_loss.register_hook(lambda _: _when_backward_ends(self._average_for_own_backward))

    def _has_own_backward(self) -> bool:
        """It may go on to use the gradients."""
        return is_overridden("backward", self.lightning_module) and not _backward.accumulates

    def _average_for_own_backward(self) -> None:
        _average_gradients(self._weight_owners())
        self._graph_control.flush()  # so that one rank can read a gradient alone

    def _skip_backward(self) -> None:
        if self._has_own_backward():
            self._average_for_own_backward()
        self.precision_plugin._average_after_backward(self.lightning_module)

    @override
    def optimizer_step(self, *args: Any, **kwargs: Any) -> Any:
        module: Any = self.lightning_module
        if module is not None and not module.automatic_optimization and module._current_fx_name == "training_step":
            module.trainer._logger_connector._share_within_step("before an update")  # which ends the graph
        loss = super().optimizer_step(*args, **kwargs)
        _stop_watching_reads()
        _note_optimizer_step()
        return loss

    def _weight_owners(self) -> _Owners:
        return _owners_of(self.lightning_module, self.optimizers)  # type: ignore[arg-type]

    def _sync_buffers(self, statistics: bool = True) -> None:
        _broadcast_buffers(self.lightning_module, statistics)  # type: ignore[arg-type]

    def _compare_replicas(self) -> None:
        self._has_drifted = self._has_drifted or _replicas_differ(self._weight_owners())

    # Collectives

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast(obj, src) if self._launched else obj

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        if not self._launched:
            return tensor
        in_training_step = getattr(self.lightning_module, "_current_fx_name", None) == "training_step"
        with _lazy_collectives() if in_training_step else nullcontext():  # a step stays one graph
            return _all_gather(tensor, sync_grads)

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

    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        return _gather_objects(_Portable(obj), name, receive=to_all or self.is_global_zero)

    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        from lightning.fabric.utilities.xla.patches.default_group import _in_a_world_of_one

        with (
            super()._as_one_device(),  # type: ignore[misc]
            _in_a_world_of_one(),
            _overriding(_metrics, cover_all_ranks=False),
            _overriding(_current, progress=None),
            _overriding(self, _ranks=None),
        ):
            yield

    # Checkpoints

    checkpoint_io = _ANY_CHECKPOINT_IO

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if not self._launched:  # the main process must not start the XLA runtime, or no later stage can
            if _has_state_to_save(self._launcher, "XLA", filepath):
                self.checkpoint_io.save_checkpoint(checkpoint, filepath, storage_options=storage_options)
            return
        with _saving_from_host(self):
            original(XLAStrategy.save_checkpoint)(self, checkpoint, filepath, storage_options)

    @override
    def remove_checkpoint(self, filepath: _PATH) -> None:
        if self.is_global_zero:  # which saved it, and need not be local rank 0 of any host
            self.checkpoint_io.remove_checkpoint(filepath)

    def _differs_between_hosts(self, path: _PATH) -> bool:
        return _differs_between_hosts(path)

    def _from_rank_zero(self, function: Callable[[], Any]) -> Any:
        return _result_of_rank_zero(function) if _is_pod() else function()
