"""Tells what has started the runtime in a process that then can't launch."""

import gc
import re
import sys
import traceback
from typing import Optional

import torch

from lightning.fabric.utilities.xla.device import _is_runtime_running

_LIGHTNING_FILE = re.compile(r"[/\\](fabric|pytorch|lightning_fabric|pytorch_lightning)[/\\]")
_first_use: Optional[str] = None


def _note_first_use() -> None:
    """Call it just before a one-device strategy uses its device."""
    global _first_use

    if not _is_runtime_running():
        callers = [frame for frame in traceback.extract_stack() if not _LIGHTNING_FILE.search(frame.filename)]
        _first_use = f"{callers[-1].filename}:{callers[-1].lineno}" if callers else "an unknown place"


def _describe_first_use() -> str:
    """Says, as far as can be told, what has started the runtime."""
    if _first_use is not None:
        return f"A Trainer or Fabric with one device, used at {_first_use}, has started the runtime."
    tensors = [item for item in gc.get_objects() if issubclass(type(item), torch.Tensor) and item.is_xla]
    if not tensors:
        return "A call such as `torch_xla.device()`, `xm.xla_device()` or `xr.world_size()` has started the runtime."
    ids = set(map(id, tensors))
    names = [f"`{name}`" for name, value in vars(sys.modules["__main__"]).items() if id(value) in ids]
    named = f", such as {', '.join(names[:5])}" if names else ""
    return f"Moving tensors to the device has started the runtime: {len(tensors)} are there{named}."
