from abc import ABC
from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.fabric.strategies.launchers.supervised.stopping import _exit_if_asked
from lightning.fabric.strategies.launchers.torchtpu import _TorchTPULauncher
from lightning.fabric.strategies.torchtpu_ddp import TorchTPUDDPStrategy
from lightning.fabric.utilities.backward_sync import _AveragingSyncControl
from lightning.fabric.utilities.gradients import _on_averaged_gradients, _steers_by_loss
from lightning.fabric.utilities.replicas import _Owners, _owners_in
from lightning.fabric.utilities.streams import _checked
from lightning.fabric.utilities.torchtpu.patches.index import _PATCHES, _When
from lightning.fabric.utilities.torchtpu.patches.seeds import _device_seeds
from lightning.fabric.utilities.torchtpu.ranks import _join_world
from lightning.fabric.utilities.torchtpu.replicas import (
    _average_gradients,
    _broadcast_buffers,
    _broadcast_module,
    _replicas_differ,
    _with_mean_loss,
)
from lightning.fabric.utilities.types import _PATH, Optimizable

_PATCHES.apply(_When.IMPORT)


class _InSupervisedWorkers(ABC):
    """What the Trainer's and Fabric's ``TorchTPUStrategy`` have in common. They too derive from ``ABC``."""

    _launcher_class: type
    _has_drifted = False

    def _configure_launcher(self) -> None:
        if not _is_script_rank():  # a scheduler's environment would give all workers the rank of the main process
            self.cluster_environment: Any = LightningEnvironment()
            self._set_world_ranks()
        self._launcher = self._launcher_class(self)

    def _setup_distributed(self) -> None:
        super()._setup_distributed()  # type: ignore[misc]
        _device_seeds.enter_rank(self.global_rank, torch.initial_seed())
        _join_world(self)

    def _sync_buffers_of(self, module: Module, statistics: bool = True) -> None:
        if self._ddp_kwargs.get("broadcast_buffers", True):
            _broadcast_buffers(module, statistics)


class TorchTPUStrategy(_InSupervisedWorkers, TorchTPUDDPStrategy):
    """Data parallelism on several TPU chips through TorchTPU, in workers that the main process watches over.

    ``sharded_streams`` is as in :class:`~lightning.fabric.strategies.xla.XLAStrategy`. It takes the arguments of
    :class:`~lightning.fabric.strategies.ddp.DDPStrategy` too, but of those for DDP's wrapper it needs only
    ``broadcast_buffers``.

    """

    _launcher_class = _TorchTPULauncher

    def __init__(self, *args: Any, sharded_streams: Optional[bool] = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @override
    def setup_environment(self) -> None:
        super().setup_environment()
        self._backward_sync_control: Any = _AveragingSyncControl(self._finish_backward)

    @override
    def setup_module(self, module: Module) -> Module:  # type: ignore[override]
        _broadcast_module(module)
        self._backward_sync_control.watch(module)
        return module

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        self._backward_sync_control.watch(optimizer)
        return optimizer

    def _finish_backward(self, owners: _Owners) -> None:
        for module in (owner for owner in owners.values() if isinstance(owner, Module)):
            self._sync_buffers_of(module)
        _average_gradients(owners)

    @override
    def clip_gradients_norm(self, module: Module, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Tensor:
        with _on_averaged_gradients(optimizer, _average_gradients):
            return super().clip_gradients_norm(module, optimizer, *args, **kwargs)

    @override
    def clip_gradients_value(self, module: Module, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        with _on_averaged_gradients(optimizer, _average_gradients):
            super().clip_gradients_value(module, optimizer, *args, **kwargs)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        if kwargs.get("closure") is not None and _steers_by_loss(type(optimizer)):
            kwargs["closure"] = partial(_with_mean_loss, kwargs["closure"])
        _average_gradients({"the optimizer": optimizer})
        result = super().optimizer_step(optimizer, **kwargs)
        _exit_if_asked()
        return result

    @override
    def save_checkpoint(self, path: _PATH, state: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self._has_drifted = self._has_drifted or _replicas_differ(_owners_in(state))
        super().save_checkpoint(path, state, *args, **kwargs)
