import functools
from abc import ABC
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies.launchers.supervised.rerun import _is_script_rank
from lightning.fabric.strategies.launchers.supervised.stopping import _exit_if_asked
from lightning.fabric.strategies.launchers.torchtpu import _TorchTPULauncher
from lightning.fabric.strategies.torchtpu_ddp import TorchTPUDDPStrategy
from lightning.fabric.utilities.replicas import _owners_in
from lightning.fabric.utilities.streams import _checked, _deal_equally, _is_sharded
from lightning.fabric.utilities.torchtpu.patches.index import _PATCHES, _When
from lightning.fabric.utilities.torchtpu.patches.seeds import _device_seeds
from lightning.fabric.utilities.torchtpu.replicas import _Leftovers, _replicas_differ
from lightning.fabric.utilities.types import _PATH, Optimizable

_PATCHES.apply(_When.IMPORT)


class _InSupervisedWorkers(ABC):
    """What the Trainer's and Fabric's ``TorchTPUStrategy`` have in common. They too derive from ``ABC``."""

    _launcher_class: type
    _sharded_streams: Optional[bool] = None
    _has_drifted = False

    def _configure_launcher(self) -> None:
        if not _is_script_rank():  # a scheduler's environment would give all workers the rank of the main process
            self.cluster_environment: Any = LightningEnvironment()
            self._set_world_ranks()
        self._launcher = self._launcher_class(self)

    def _setup_distributed(self) -> None:
        super()._setup_distributed()  # type: ignore[misc]
        _device_seeds.enter_rank(self.global_rank, torch.initial_seed())


class TorchTPUStrategy(_InSupervisedWorkers, TorchTPUDDPStrategy):
    """DDP on several TPU chips through TorchTPU, in workers that the main process watches over.

    Args:
        sharded_streams: Whether an iterable, which no sampler can share, gives each rank its own part already. With
            ``False`` every rank must read the same batches in the same order, and they are dealt out.

    The other arguments are those of :class:`~lightning.fabric.strategies.ddp.DDPStrategy`.

    """

    _launcher_class = _TorchTPULauncher

    def __init__(self, *args: Any, sharded_streams: Optional[bool] = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sharded_streams = _checked("sharded_streams", sharded_streams)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> Any:
        if _is_sharded(dataloader, self._sharded_streams) is False:
            return _deal_equally(dataloader, self.global_rank, self.world_size)
        return dataloader

    @functools.cached_property
    def _leftovers(self) -> _Leftovers:
        return _Leftovers()

    @override
    def setup_module(self, module: Module) -> DistributedDataParallel:
        return self._leftovers.watch(super().setup_module(module))

    @override
    def backward(self, tensor: Tensor, module: Optional[Module], *args: Any, **kwargs: Any) -> None:
        super().backward(tensor, module, *args, **kwargs)
        self._leftovers.after_backward()

    @override
    def clip_gradients_norm(self, module: Module, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Tensor:
        self._leftovers.before_use(optimizer)
        return super().clip_gradients_norm(module, optimizer, *args, **kwargs)

    @override
    def clip_gradients_value(self, module: Module, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        self._leftovers.before_use(optimizer)
        super().clip_gradients_value(module, optimizer, *args, **kwargs)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        if kwargs.get("closure") is None:  # or there are no gradients yet
            self._leftovers.before_use(optimizer)
        result = super().optimizer_step(optimizer, **kwargs)
        self._leftovers.after_step(optimizer)
        _exit_if_asked()
        return result

    @override
    def save_checkpoint(self, path: _PATH, state: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        bare = {key: each.module if isinstance(each, DistributedDataParallel) else each for key, each in state.items()}
        self._has_drifted = self._has_drifted or _replicas_differ(_owners_in(bare))
        super().save_checkpoint(path, state, *args, **kwargs)
