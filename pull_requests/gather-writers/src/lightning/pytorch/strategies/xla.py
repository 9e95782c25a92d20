import pickle
from typing import Any, Optional

from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        import torch_xla.core.xla_model as xm

        payloads = xm.rendezvous(name, pickle.dumps(obj))
        return [pickle.loads(data) for data in payloads] if to_all or self.is_global_zero else None  # noqa: S301
