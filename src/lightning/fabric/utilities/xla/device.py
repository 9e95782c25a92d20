"""Selects and seeds XLA devices, without starting the runtime before a device is used."""

import gc
import re
import sys
import traceback
from typing import Any, Optional, Union

import torch

_RANK_STRIDE = 0x9E3779B97F4A7C15  # keeps the ranks of one seed apart from those of the next
_LIGHTNING_FILE = re.compile(r"[/\\](fabric|pytorch|lightning_fabric|pytorch_lightning)[/\\]")
_waiting_seed: Optional[int] = None
_first_use: Optional[str] = None


def _is_runtime_running() -> bool:
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    return native is not None and native._xla_runtime_is_initialized() is True


def _is_replicated() -> bool:
    """Whether this process runs one or more of several ranks."""
    if not _is_runtime_running():
        return False
    import torch_xla.runtime as xr

    return xr.world_size() > 1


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


def _seed_xla_devices(seed: int) -> None:
    """Seeds the calling rank's device, or every device outside a launch: now, or when the runtime starts."""
    global _waiting_seed

    if not _is_runtime_running() or torch.utils.data.get_worker_info() is not None:
        _waiting_seed = seed
        return

    import torch_xla
    import torch_xla.runtime as xr

    _waiting_seed = None
    if xr.world_size() > 1:
        # One device would draw other dropout masks and noise for every sample, so the ranks must too
        torch_xla.manual_seed((seed + xr.global_ordinal() * _RANK_STRIDE) % 2**63, torch_xla.device())
    else:
        for device in torch_xla.devices():
            torch_xla.manual_seed(seed, device)


def _name_device(device: Union[torch.device, str, int, None], is_xla_available: Any) -> torch.device:
    """Leaves the runtime alone, since a process that has started it can't launch on all cores."""
    if not is_xla_available:
        raise ModuleNotFoundError(str(is_xla_available))
    if isinstance(device, torch.device) and device.index is not None and device.type != "cpu":
        return device
    index = torch.device(device).index if isinstance(device, (torch.device, str)) else device
    return torch.device("xla", index or 0)


def _use_device(device: torch.device) -> None:
    """Starts the runtime, and makes ``device`` the one that ``torch_xla.sync()`` acts on."""
    global _first_use

    import torch_xla.core.xla_model as xm

    if not _is_runtime_running():
        callers = [frame for frame in traceback.extract_stack() if not _LIGHTNING_FILE.search(frame.filename)]
        _first_use = f"{callers[-1].filename}:{callers[-1].lineno}" if callers else "an unknown place"
    xm.xla_device(device.index)
    if _waiting_seed is not None:
        _seed_xla_devices(_waiting_seed)
