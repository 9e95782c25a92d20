from pathlib import Path
from typing import Any

import torch

from lightning.fabric.utilities import load as upstream
from lightning.fabric.utilities.shard_folders import _is_folder_of_shards, _load_shards
from lightning_tpu.graft import original


def _load_distributed_checkpoint(checkpoint_folder: Path) -> dict[str, Any]:
    if _is_folder_of_shards(checkpoint_folder):
        whole = _load_shards(checkpoint_folder, torch.load)
        # The Trainer's command takes the weights from where FSDP has them
        return {"model": whole["state_dict"], **whole} if "pytorch-lightning_version" in whole else whole

    return original(upstream._load_distributed_checkpoint)(checkpoint_folder)
