from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.plugins.io import xla as upstream
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.host_copy import _save_file
from lightning_tpu.graft import Amend


class XLACheckpointIO(upstream.XLACheckpointIO, metaclass=Amend):
    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: _PATH, storage_options: Optional[Any] = None) -> None:
        if storage_options is not None:
            return super().save_checkpoint(checkpoint, path, storage_options)  # which refuses them
        upstream.log.debug(f"Saving checkpoint: {path}")
        return _save_file(checkpoint, path)
