from pathlib import Path
from typing import Any, Callable, Optional, Union

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.xla.objects import _broadcast_object
from lightning_tpu.graft import Amend, original


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj

    def _save_checkpoint_shard(
        self,
        path: Path,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any],
        filter: Optional[dict[str, Callable[[str, Any], bool]]],
    ) -> None:
        if not self._sequential_save:  # a slower rank may not have checked yet that the folder is empty
            self.barrier("before saving shards")
        original(XLAFSDPStrategy._save_checkpoint_shard)(self, path, state, storage_options, filter)
