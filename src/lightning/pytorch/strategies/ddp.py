import pickle
from contextlib import AbstractContextManager
from typing import Any, Optional

import torch

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.tensor_pickler import _to_bytes
from lightning.pytorch.strategies import ddp as upstream
from lightning_tpu.graft import Amend


class DDPStrategy(upstream.DDPStrategy, metaclass=Amend):
    def _gather_objects(self, obj: Any, name: str, to_all: bool = True) -> Optional[list[Any]]:
        """Every rank's object, on all ranks or on rank 0 alone."""
        upstream.log.debug(f"{type(self).__name__}: {name}")
        data = _to_bytes(obj)  # so that a batch arrives on the CPU, and a view without the rest of its storage
        received: Any = [None] * self.world_size if to_all or self.is_global_zero else None
        if to_all:
            torch.distributed.all_gather_object(received, data)
        else:
            torch.distributed.gather_object(data, received)
        return received and [pickle.loads(its) for its in received]  # noqa: S301

    def _as_one_device(self) -> AbstractContextManager:
        """Inside, this rank is in a world of one, in which no collective waits."""
        return _overriding(
            self,
            cluster_environment=LightningEnvironment(),
            barrier=lambda *_, **__: None,
            broadcast=lambda obj, *_, **__: obj,
            all_gather=lambda tensor, *_, **__: tensor,
            reduce=lambda tensor, *_, **__: tensor,
            reduce_boolean_decision=lambda decision, *_, **__: decision,
        )
