import pickle
from typing import Any, Optional

from lightning.fabric.utilities.tensor_pickler import _to_bytes
from lightning.pytorch.strategies import ddp as upstream
from lightning_tpu.graft import Amend, original


class DDPStrategy(upstream.DDPStrategy, metaclass=Amend):
    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        obj = _to_bytes(obj)  # so that a batch arrives on the CPU, and a view without the rest of its storage
        received = original(DDPStrategy._gather_objects)(self, obj, name, to_all)
        return received and [pickle.loads(data) for data in received]  # noqa: S301
