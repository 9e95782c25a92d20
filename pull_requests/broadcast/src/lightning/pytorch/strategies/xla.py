from typing_extensions import override

from lightning.fabric.utilities.xla.objects import _broadcast_object
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj
