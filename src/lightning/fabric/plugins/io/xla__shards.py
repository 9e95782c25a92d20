from typing import Any, Optional

from typing_extensions import override

from lightning.fabric.plugins.io import xla as upstream
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.sharded_checkpoints import _is_folder_of_shards, _load_shards, _save_shards
from lightning_tpu.graft import Amend, original


class XLACheckpointIO(upstream.XLACheckpointIO, metaclass=Amend):
    """
    Args:
        sharded: Whether to save a folder in the format of ``torch.distributed.checkpoint``. Both kinds load.
    """

    _saves_shards = False

    def __init__(self, *args: Any, sharded: bool = False, **kwargs: Any) -> None:
        self._saves_shards = sharded
        original(XLACheckpointIO.__init__)(self, *args, **kwargs)

    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: _PATH, storage_options: Optional[Any] = None) -> None:
        if self._saves_shards and storage_options is None:
            return _save_shards(checkpoint, path)

        return original(XLACheckpointIO.save_checkpoint)(self, checkpoint, path, storage_options)

    @override
    def load_checkpoint(self, path: _PATH, *args: Any, **kwargs: Any) -> dict[str, Any]:
        load = super().load_checkpoint
        if _is_folder_of_shards(path):
            return _load_shards(path, lambda file: load(file, *args, **kwargs))
        return load(path, *args, **kwargs)
