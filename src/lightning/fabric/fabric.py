from contextlib import AbstractContextManager

from lightning.fabric import fabric as upstream
from lightning.fabric.strategies.strategy import _BackwardSyncControl
from lightning.fabric.wrappers import _FabricModule
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def no_backward_sync(self, module: _FabricModule, enabled: bool = True) -> AbstractContextManager:
        control = self._strategy._backward_sync_control
        if isinstance(control, _BackwardSyncControl) and isinstance(module, _FabricModule):
            return control.no_backward_sync(upstream._unwrap_compiled(module._forward_module)[0], enabled)

        return original(Fabric.no_backward_sync)(self, module, enabled)
