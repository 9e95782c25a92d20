"""Lets a process open only the chip that ``devices=[i]`` names, so that other processes can have the others."""

import os
import threading
from typing import Any, Optional

from lightning.fabric.utilities.rank_zero import rank_zero_info

_FIRST_PORT = 8476  # libtpu's own
_BOUNDS = ("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS", "TPU_HOST_BOUNDS")
_claimed: Optional[int] = None


def _tell_chosen_core(connector: Any) -> None:
    """Gives the strategy the ``i`` of ``devices=[i]``. Takes the connector of Fabric, or that of the Trainer."""
    flag = connector._devices_flag
    index = flag[0] if isinstance(flag, (list, tuple)) and len(flag) == 1 else connector._chosen_chip
    if index is not None:
        connector.strategy._chosen_core = index


def _claim_chip(index: int) -> None:
    """Call it before the runtime starts. As on a GPU, ``index`` counts the chips that the process was told to see."""
    global _claimed

    visible = [name for name in os.environ.get("TPU_VISIBLE_CHIPS", "").split(",") if name]
    chip = visible[index] if index < len(visible) and _claimed is None else index
    port = _FIRST_PORT + int(chip)
    os.environ.update(dict.fromkeys(_BOUNDS, "1,1,1"), TPU_VISIBLE_CHIPS=str(chip), CLOUD_TPU_TASK_ID="0")
    os.environ.update(TPU_PROCESS_ADDRESSES=f"localhost:{port}", TPU_PROCESS_PORT=str(port))
    _claimed = index


def _has_claimed_chip() -> bool:
    return _claimed is not None


def _share_claimed_chip(index: int) -> None:
    """For a later run in a process whose runtime has started, and can't open another chip."""
    if index == (_claimed or 0):
        return
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError(
            f"This process holds chip {_claimed or 0} alone, so a thread can't use chip {index}. Give each run a"
            " process of its own."
        )
    rank_zero_info(f"This run uses chip {_claimed or 0} in place of {index}, since this process holds that one.")
