from typing import Any, Optional

import torch

from lightning.pytorch.strategies import ddp as upstream
from lightning_tpu.graft import Amend


class DDPStrategy(upstream.DDPStrategy, metaclass=Amend):
    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        """Every rank's object, on all ranks or on rank 0 alone."""
        upstream.log.debug(f"{type(self).__name__}: {name}")
        received: Any = [None] * self.world_size if to_all or self.is_global_zero else None
        if to_all:
            torch.distributed.all_gather_object(received, obj)
        else:
            torch.distributed.gather_object(obj, received)
        return received
