from typing import Any, Optional

from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        if self._launched and not isinstance(obj, (bool, Tensor)):
            obj = _Portable(obj, keeps_device=True)  # type: ignore[assignment]
        return original(XLAStrategy.broadcast)(self, obj, src)

    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        obj = _Portable(obj)
        return original(XLAStrategy._gather_objects)(self, obj, name, to_all)
