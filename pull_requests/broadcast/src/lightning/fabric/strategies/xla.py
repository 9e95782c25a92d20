from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.xla.module import _clear_for_broadcast
from lightning.fabric.utilities.xla.objects import _broadcast_object
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_module(self, module: Module) -> Module:
        if self._sync_module_states:
            _clear_for_broadcast(module, receives=not self.is_global_zero)
        return original(XLAStrategy.setup_module)(self, module)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj
