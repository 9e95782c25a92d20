from contextlib import AbstractContextManager
from typing import Any, Callable

from lightning.fabric import fabric as upstream
from lightning.fabric.strategies import XLAStrategy
from lightning.fabric.strategies.launchers.supervised.board import _own_progress
from lightning.fabric.utilities.xla.gradients import _accumulating_gradients
from lightning.fabric.utilities.xla.two_ranks.loader_patches import _shared_loader_patches
from lightning.fabric.wrappers import _FabricModule
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def no_backward_sync(self, module: _FabricModule, enabled: bool = True) -> AbstractContextManager:
        if isinstance(self._strategy, XLAStrategy) and isinstance(module, _FabricModule):
            return _accumulating_gradients(enabled)
        return original(Fabric.no_backward_sync)(self, module, enabled)

    def _wrap_with_setup(self, to_run: Callable, *args: Any, **kwargs: Any) -> Any:
        if _own_progress() is not None:  # an XLA worker, whose process may hold another rank
            self._strategy.setup_environment()
            with _shared_loader_patches():
                return to_run(*args, **kwargs)

        return original(Fabric._wrap_with_setup)(self, to_run, *args, **kwargs)
