from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.plugins.io import xla as upstream
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.host_copy import _save_file
from lightning.fabric.utilities.xla.sharded_checkpoints import _save_shards
from lightning_tpu.graft import Amend, original


class XLACheckpointIO(upstream.XLACheckpointIO, metaclass=Amend):
    """
    Args:
        sharded: Whether to save a folder in the format of ``torch.distributed.checkpoint``.

    """

    _saves_shards = False

    def __init__(self, *args: Any, sharded: bool = False, **kwargs: Any) -> None:
        self._saves_shards = sharded
        original(XLACheckpointIO.__init__)(self, *args, **kwargs)

    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: _PATH, storage_options: Optional[Any] = None) -> None:
        if storage_options is not None:
            return super().save_checkpoint(checkpoint, path, storage_options)  # which refuses them
        upstream.log.debug(f"Saving checkpoint: {path}")
        return _save_shards(checkpoint, path) if self._saves_shards else _save_file(checkpoint, path)
