from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.equal_batches import _warn_of_equal_batches
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.strategies.torchtpu import _InSupervisedWorkers
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.pending_writes import _finish_writes
from lightning.fabric.utilities.rank_context import _context, _refusing_collectives
from lightning.fabric.utilities.replicas import _Owners, _owners_of
from lightning.fabric.utilities.streams import _checked, _fingerprint, _is_sharded
from lightning.fabric.utilities.torchtpu.gathering import _gather_objects
from lightning.fabric.utilities.torchtpu.joining import _host_group
from lightning.fabric.utilities.torchtpu.replicas import _average_gradients, _left_to_ddp, _others, _replicas_differ
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies.launchers.supervised.launcher import _has_state_to_save
from lightning.pytorch.strategies.launchers.torchtpu import _TorchTPULauncher
from lightning.pytorch.strategies.torchtpu_ddp import TorchTPUDDPStrategy


class TorchTPUStrategy(_InSupervisedWorkers, TorchTPUDDPStrategy):
    """DDP on several TPU chips through TorchTPU, in workers that the main process watches over.

    ``pad_eval`` and ``sharded_streams`` are as in :class:`~lightning.pytorch.strategies.xla.XLAStrategy`. The other
    arguments are those of :class:`~lightning.pytorch.strategies.ddp.DDPStrategy`.

    """

    _launcher_class = _TorchTPULauncher
    _gathers_predictions = True
    _broadcasts_sigterm = False
    _tunes_on_mean_loss = True
    _pad_eval = True
    # Whether the next training batch may be the same on every rank, and has yet to be compared
    _compares_batch: Optional[bool] = None
    _ddp_weights: frozenset[Tensor] = frozenset()

    def __init__(
        self, *args: Any, pad_eval: bool = True, sharded_streams: Optional[bool] = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._pad_eval = _checked("pad_eval", pad_eval, may_be_none=False)
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @override
    def _setup_model(self, model: Module) -> DistributedDataParallel:
        wrapper = super()._setup_model(model)
        self._ddp_weights = _left_to_ddp(wrapper)
        return wrapper

    def _release_frozen_weights(self) -> None:
        """DDP would wait for the gradient of a weight that has been frozen since it wrapped the module."""
        wrapper: Any = self.model
        if not wrapper.find_unused_parameters and not self._ddp_weights <= _left_to_ddp(wrapper):
            wrapper._remove_autograd_hooks()
            self.model = self._setup_model(wrapper.module)

    @override
    def pre_backward(self, closure_loss: Tensor) -> None:
        super().pre_backward(closure_loss)
        syncs = isinstance(self.model, DistributedDataParallel) and self.model.require_backward_grad_sync
        if syncs and closure_loss.requires_grad and (others := _others(self._weight_owners(), self._ddp_weights)):
            # When DDP's own are ready, so before any hook
            at_the_end = torch.autograd.Variable._execution_engine.queue_callback
            closure_loss.register_hook(lambda _: at_the_end(lambda: _average_gradients(others)))

    def _compare_replicas(self) -> None:
        self._has_drifted = self._has_drifted or _replicas_differ(self._weight_owners())

    def _weight_owners(self) -> _Owners:
        return _owners_of(self.lightning_module, self.optimizers)  # type: ignore[arg-type]

    @override
    def process_dataloader(self, dataloader: object) -> object:
        from lightning.pytorch.loops.stream_shares import _deal_stream  # the loops import the strategies

        assert self.lightning_module is not None
        trainer, is_sharded = self.lightning_module.trainer, _is_sharded(dataloader, self._sharded_streams)
        if is_sharded is None and trainer.training and self._compares_batch is None:
            self._compares_batch = self.world_size > 1
        return _deal_stream(dataloader, trainer) if is_sharded is False else dataloader

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        _context.on_batch("Fetched a batch")
        return super().batch_to_device(batch, device, dataloader_idx)

    @override
    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._release_frozen_weights()
        if self._compares_batch:
            self._compares_batch = False
            _warn_of_equal_batches([_fingerprint(batch)], _gather_objects)

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if _host_group() is not None or _has_state_to_save(self._launcher, "TorchTPU", filepath):
            super().save_checkpoint(checkpoint, filepath, storage_options)

    @override
    def teardown(self) -> None:
        self._ddp_weights = frozenset()
        super().teardown()

    @override
    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        _finish_writes(self._checkpoint_io)  # a callback may just have saved, in a worker that is about to end

    def _sync_buffers(self, statistics: bool = True) -> None:
        """Before a validation, in whose first forward DDP would wait for ranks that may have no batch."""
        if isinstance(self.model, DistributedDataParallel) and self.model.will_sync_module_buffers():
            self.model._sync_buffers()
            self.model.require_forward_param_sync = False

    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        return _gather_objects(_Portable(obj), name, receive=to_all or self.is_global_zero)

    def _from_rank_zero(self, function: Callable[[], Any]) -> Any:
        return self.broadcast(function() if self.is_global_zero else None) if self._spans_hosts() else function()

    def _differs_between_hosts(self, path: _PATH) -> bool:
        return self._spans_hosts()  # so only rank 0 needs the file

    def _spans_hosts(self) -> bool:
        return self.num_nodes > 1 and _host_group() is not None

    def _without_collectives(self, reason: str) -> AbstractContextManager:
        return _refusing_collectives(reason)

    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        with super()._as_one_device(), _overriding(_current, progress=None):  # type: ignore[misc]
            yield
