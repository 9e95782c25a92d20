from contextlib import AbstractContextManager
from typing import Any, Callable

import torch.nn as nn
from torch.optim import Optimizer

from lightning.fabric import fabric as upstream
from lightning.fabric.strategies import SingleDeviceXLAStrategy, XLAStrategy
from lightning.fabric.utilities.xla_gradients import _accumulating_gradients
from lightning.fabric.utilities.xla_loader_patches import _shared_loader_patches
from lightning.fabric.utilities.xla_module import _keep_sharing
from lightning.fabric.utilities.xla_progress import _own_progress
from lightning.fabric.wrappers import _FabricModule
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def no_backward_sync(self, module: _FabricModule, enabled: bool = True) -> AbstractContextManager:
        if isinstance(self._strategy, XLAStrategy) and isinstance(module, _FabricModule):
            return _accumulating_gradients(enabled)
        return original(Fabric.no_backward_sync)(self, module, enabled)

    def _move_model_to_device(self, model: nn.Module, optimizers: list[Optimizer]) -> nn.Module:
        if isinstance(self._strategy, SingleDeviceXLAStrategy):
            with _keep_sharing(model, optimizers):
                return self.to_device(model)

        return original(Fabric._move_model_to_device)(self, model, optimizers)

    def _wrap_with_setup(self, to_run: Callable, *args: Any, **kwargs: Any) -> Any:
        if _own_progress() is not None:  # an XLA worker, whose process may hold another rank
            self._strategy.setup_environment()
            with _shared_loader_patches():
                return to_run(*args, **kwargs)

        return original(Fabric._wrap_with_setup)(self, to_run, *args, **kwargs)
