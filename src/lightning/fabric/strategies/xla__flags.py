from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.launchers.supervised.host_collectives import _broadcast_flag
from lightning.fabric.strategies.strategy import TBroadcast
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        if self._launched and (flag := _broadcast_flag(obj, src)) is not None:
            return flag  # type: ignore[return-value]
        return original(XLAStrategy.broadcast)(self, obj, src)
