import os
from typing import Any, Optional

import torch
from torch import Tensor
from typing_extensions import override

from lightning.fabric.plugins.io import xla as upstream
from lightning.fabric.utilities.atomic_file import _open_atomically
from lightning.fabric.utilities.types import _PATH
from lightning_tpu.graft import Amend


class XLACheckpointIO(upstream.XLACheckpointIO, metaclass=Amend):
    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: _PATH, storage_options: Optional[Any] = None) -> None:
        if storage_options is not None:
            return super().save_checkpoint(checkpoint, path, storage_options)  # which refuses them

        content = _to_cpu(checkpoint)
        upstream.get_filesystem(path).makedirs(os.path.dirname(path), exist_ok=True)
        upstream.log.debug(f"Saving checkpoint: {path}")
        with _open_atomically(path) as file:
            torch.save(content, file)
        return None


def _to_cpu(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Reads all XLA tensors in one transfer. Tied ones stay tied, and so are stored once."""
    import torch_xla
    import torch_xla.core.xla_model as xm

    if upstream.RequirementCache("omegaconf"):  # torch_xla can't walk its containers (pytorch/xla#2773)
        import omegaconf

        checkpoint = upstream.apply_to_collection(checkpoint, omegaconf.Container, omegaconf.OmegaConf.to_container)

    def read(tensors: list[Tensor]) -> list[Tensor]:
        ids = [torch_xla._XLAC._xla_get_tensor_id(tensor) for tensor in tensors]
        distinct = xm._maybe_convert_to_cpu({key: tensor.detach() for key, tensor in zip(ids, tensors)})
        return [distinct[key] for key in ids]

    return xm.ToXlaTensorArena(read, lambda item: isinstance(item, Tensor) and item.is_xla).transform(checkpoint)
