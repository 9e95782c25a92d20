import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.strategies.torchtpu import _InSupervisedWorkers
from lightning.fabric.utilities.gradients import (
    _accumulating_gradients,
    _backward,
    _steers_by_loss,
    _when_backward_ends,
)
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.patches.batch_norms import _choose_layers, _release_layers_of
from lightning.fabric.utilities.pending_writes import _finish_writes
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.replicas import _Owners, _owners_of
from lightning.fabric.utilities.streams import _checked
from lightning.fabric.utilities.torchtpu.gathering import _gather_objects
from lightning.fabric.utilities.torchtpu.joining import _host_group
from lightning.fabric.utilities.torchtpu.patches.layers import _gather_in_step
from lightning.fabric.utilities.torchtpu.replicas import (
    _average_gradients,
    _broadcast_module,
    _replicas_differ,
    _with_mean_loss,
)
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.plugins import LayerSync, TorchSyncBatchNorm
from lightning.pytorch.strategies.launchers.supervised.launcher import _has_state_to_save
from lightning.pytorch.strategies.launchers.torchtpu import _TorchTPULauncher
from lightning.pytorch.strategies.torchtpu_ddp import TorchTPUDDPStrategy
from lightning.pytorch.utilities.plain_backward import _PlainBackward
from lightning.pytorch.utilities.sharing import _share_for_stage


class _SyncInPlace(LayerSync):
    """PyTorch's conversion would replace a subclass, and with it all else that its ``forward`` does."""

    @override
    def apply(self, model: Module) -> Module:
        _choose_layers(model, _gather_in_step)
        return model

    @override
    def revert(self, model: Module) -> Module:
        _release_layers_of(model)
        return model


class TorchTPUStrategy(_InSupervisedWorkers, TorchTPUDDPStrategy):
    """Data parallelism on several TPU chips through TorchTPU, in workers that the main process watches over.

    ``pad_eval`` and ``sharded_streams`` are as in :class:`~lightning.pytorch.strategies.xla.XLAStrategy`. It takes the
    arguments of :class:`~lightning.pytorch.strategies.ddp.DDPStrategy` too, but of those for DDP's wrapper it needs
    only ``broadcast_buffers``.

    """

    _launcher_class = _TorchTPULauncher
    _gathers_predictions = True
    _broadcasts_sigterm = False
    _resumes_exactly = True
    _tunes_on_mean_loss = True

    def __init__(
        self, *args: Any, pad_eval: Optional[bool] = None, sharded_streams: Optional[bool] = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._pad_eval = _checked("pad_eval", pad_eval)
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @functools.cached_property
    def _plain_backward(self) -> _PlainBackward:
        return _PlainBackward()

    @override
    def setup(self, trainer: "pl.Trainer") -> None:
        if type(self._layer_sync) is TorchSyncBatchNorm:
            self._layer_sync = _SyncInPlace()
        torch.autograd.set_multithreading_enabled(False)  # autograd's own threads would not know the rank
        super().setup(trainer)
        self._plain_backward.watch(trainer, self._finish_backward)

    @override
    def _setup_model(self, model: Module) -> Module:  # type: ignore[override]
        _broadcast_module(model)
        return model

    @override
    def process_dataloader(self, dataloader: object) -> object:
        return _share_for_stage(dataloader, self.lightning_module)

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        _context.on_batch("Fetched a batch")
        return super().batch_to_device(batch, device, dataloader_idx)

    @override
    @contextmanager
    def block_backward_sync(self) -> Generator:
        with _accumulating_gradients():
            yield

    @override
    def backward(self, closure_loss: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if closure_loss.requires_grad:  # before any hook, and before the module's own `backward` goes on
            handle = closure_loss.register_hook(lambda _: _when_backward_ends(self._finish_backward))
        with _overriding(self._plain_backward, is_paused=True):
            result = super().backward(closure_loss, *args, **kwargs)
        if closure_loss.requires_grad:
            handle.remove()
        return result

    def _finish_backward(self) -> None:
        if not _backward.accumulates:
            self._sync_buffers(statistics=False)
            _average_gradients(self._weight_owners())

    _skip_backward = _finish_backward

    @override
    def optimizer_step(self, optimizer: Optimizer, closure: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        def run_and_average() -> Any:
            loss = closure()
            _average_gradients({"the optimizer": optimizer})  # those that have changed since, or were put off
            return loss

        steers = _steers_by_loss(type(optimizer))  # type: ignore[arg-type]
        return super().optimizer_step(
            optimizer, partial(_with_mean_loss, run_and_average) if steers else run_and_average, *args, **kwargs
        )

    def _sync_buffers(self, statistics: bool = True) -> None:
        self._sync_buffers_of(self.lightning_module, statistics)  # type: ignore[arg-type]

    def _compare_replicas(self) -> None:
        self._has_drifted = self._has_drifted or _replicas_differ(self._weight_owners())

    def _weight_owners(self) -> _Owners:
        return _owners_of(self.lightning_module, self.optimizers)  # type: ignore[arg-type]

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if _host_group() is not None or _has_state_to_save(self._launcher, "TorchTPU", filepath):
            super().save_checkpoint(checkpoint, filepath, storage_options)

    @override
    def teardown(self) -> None:
        self._plain_backward.release()
        super().teardown()

    @override
    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        _finish_writes(self._checkpoint_io)  # a callback may just have saved, in a worker that is about to end

    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        return _gather_objects(_Portable(obj), name, receive=to_all or self.is_global_zero)

    def _from_rank_zero(self, function: Callable[[], Any]) -> Any:
        return self.broadcast(function() if self.is_global_zero else None) if self._spans_hosts() else function()

    def _differs_between_hosts(self, path: _PATH) -> bool:
        return self._spans_hosts()  # so only rank 0 needs the file

    def _spans_hosts(self) -> bool:
        return self.num_nodes > 1 and _host_group() is not None

    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        with super()._as_one_device(), _overriding(_current, progress=None), _overriding(self, _ranks=None):  # type: ignore[misc]
            yield
