from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.strategies.strategy import TBroadcast
from lightning_tpu.graft import Amend, original


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        if self._launched and not isinstance(obj, (bool, Tensor)):
            obj = _Portable(obj, keeps_device=True)  # type: ignore[assignment]
        return original(XLAFSDPStrategy.broadcast)(self, obj, src)
