from pathlib import Path
from typing import Any, Callable, Optional, Union

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.plugins import CheckpointIO
from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.utilities.pending_writes import _finish_writes
from lightning.fabric.utilities.xla.checkpoint_plugins import _completed, _saving_from_host
from lightning_tpu.graft import Amend, original


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @property  # type: ignore[override]
    @override
    def checkpoint_io(self) -> CheckpointIO:
        return _completed(self._checkpoint_io)

    @checkpoint_io.setter
    @override
    def checkpoint_io(self, io: Optional[CheckpointIO]) -> None:
        self._checkpoint_io = io

    def _save_checkpoint_shard(
        self,
        path: Path,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any],
        filter: Optional[dict[str, Callable[[str, Any], bool]]],
    ) -> None:
        with _saving_from_host(self):
            original(XLAFSDPStrategy._save_checkpoint_shard)(self, path, state, storage_options, filter)
        if self._state_dict_type == "full" or self._sequential_save:  # the next step relies on this one being over
            _finish_writes(self.checkpoint_io)
