from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.plugins import CheckpointIO
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.checkpoint_plugins import _completed, _saving_from_host
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    @property  # type: ignore[override]
    @override
    def checkpoint_io(self) -> CheckpointIO:
        return _completed(self._checkpoint_io)

    @checkpoint_io.setter
    @override
    def checkpoint_io(self, io: Optional[CheckpointIO]) -> None:
        self._checkpoint_io = io

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        with _saving_from_host(self):
            super().save_checkpoint(checkpoint, filepath, storage_options)
