from typing import Any, Optional

from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        return _gather_objects(obj, name, receive=to_all or self.is_global_zero)
