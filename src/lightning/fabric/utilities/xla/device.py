"""Selects and seeds XLA devices, without starting the runtime before a device is used."""

import os
import sys
import threading
from typing import Any, Optional, Union

import torch

from lightning.fabric.utilities.one_chip import _claim_chip, _has_claimed_chip, _share_claimed_chip

_RANK_STRIDE = 0x9E3779B97F4A7C15  # keeps the ranks of one seed apart from those of the next
_waiting_seed: Optional[int] = None


class _Device(threading.local):
    # Whether a strategy for one device uses it, as one for each fold does inside `torch_xla.launch`
    is_alone = False
    # Whether the thread runs a rank's steps. A loader's thread reads ahead of them, and must not move their generator.
    is_stepping_thread = False


_device = _Device()
if hasattr(os, "register_at_fork"):  # a loader's worker seeds itself before it knows that it is one
    os.register_at_fork(after_in_child=lambda: setattr(_device, "is_stepping_thread", False))


def _is_runtime_running() -> bool:
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    return native is not None and native._xla_runtime_is_initialized() is True


def _is_replicated() -> bool:
    """Whether the calling thread acts for one of several ranks."""
    if _device.is_alone or not _is_runtime_running():
        return False
    import torch_xla.runtime as xr

    return xr.world_size() > 1


def _seed_xla_devices(seed: int, is_alike: bool = False) -> None:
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
        rank = 0 if _device.is_alone or is_alike else xr.global_ordinal()
        torch_xla.manual_seed((seed + rank * _RANK_STRIDE) % 2**63, torch_xla.device())
    else:
        for device in torch_xla.devices():
            torch_xla.manual_seed(seed, device)


def _xla_rng_state() -> Optional[int]:
    """Of the calling rank's device, if this thread uses one."""
    if not _device.is_stepping_thread or torch.utils.data.get_worker_info() is not None:
        return None
    import torch_xla.core.xla_model as xm

    return xm.get_rng_state()


def _set_xla_rng_state(state: Optional[int]) -> None:
    if state is not None and _xla_rng_state() not in (None, state):
        import torch_xla.core.xla_model as xm

        xm.set_rng_state(state)


def _name_device(device: Union[torch.device, str, int, None], is_xla_available: Any) -> torch.device:
    """Leaves the runtime alone, since a process that has started it can't launch on all cores."""
    if not is_xla_available:
        raise ModuleNotFoundError(str(is_xla_available))
    if isinstance(device, torch.device) and device.index and device.type != "cpu":
        return device
    index = torch.device(device).index if isinstance(device, (torch.device, str)) else device
    return torch.device("xla", index or _launched_index())


def _launched_index() -> int:
    """Inside ``torch_xla.launch`` on TPU v2 and v3, each of a process's threads has been given a device."""
    if not _is_runtime_running():
        return 0
    import torch_xla
    import torch_xla.runtime as xr

    return torch_xla.device().index if xr.world_size() > 1 else 0


def _open_core(index: int) -> torch.device:
    """The device for ``devices=[index]``. If a thread asks first, others may follow, so all chips are opened."""
    from torch_xla._internal import tpu

    cores = tpu.num_logical_cores_per_chip() if tpu.num_available_chips() else 1
    if (
        not _is_runtime_running()
        and threading.current_thread() is threading.main_thread()
        and tpu.num_available_chips()
    ):
        _claim_chip(index // cores)
    if not _has_claimed_chip():
        return _name_device(index, True)
    _share_claimed_chip(index // cores)
    return torch.device("xla", index % cores)


def _use_device(device: torch.device) -> None:
    """Starts the runtime, and makes ``device`` the one that ``torch_xla.sync()`` acts on."""
    import torch_xla.core.xla_model as xm

    is_start = not _is_runtime_running()
    xm.xla_device(device.index)
    _device.is_stepping_thread = True
    # Autograd makes its threads at the process's first backward, and has none for a device that came later
    torch.autograd.set_multithreading_enabled(False)
    if is_start or _waiting_seed is not None:  # otherwise the script may have seeded the device itself
        _seed_xla_devices(torch.initial_seed() if is_start else _waiting_seed)  # type: ignore[arg-type]


def _chip_and_devices() -> tuple[str, int]:
    """The kind of chip, such as ``v5litepod``, and how many devices compute one rank's batch."""
    import torch_xla.runtime as xr
    from torch_xla._internal.tpu import get_tpu_env

    chip = get_tpu_env()["ACCELERATOR_TYPE"].lower().partition("-")[0]
    return chip, xr.addressable_runtime_device_count() if xr.is_spmd() else 1
