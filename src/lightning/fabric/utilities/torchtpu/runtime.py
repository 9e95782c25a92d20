"""Finds TorchTPU and its chips, without starting its runtime."""

import gc
import sys
from typing import Any

import torch
from lightning_utilities.core.imports import RequirementCache

from lightning.fabric.utilities.one_chip import _claim_chip, _share_claimed_chip

_TORCHTPU_AVAILABLE = RequirementCache("torch_tpu")


def _tpu() -> Any:
    """The device's module, which ``import torch`` adds."""
    return sys.modules["torch.tpu"]


def _has_chips() -> bool:
    """TorchTPU takes the name of PyTorch's spare device only if it finds a chip."""
    return torch._C._get_privateuse1_backend_name() == "tpu"


def _chip_count() -> int:
    """Of the host. Once the runtime runs, ``torch.accelerator`` counts only those of the process."""
    if not _has_chips():
        return 0
    from torch_tpu._internal.utils.hardware import get_tpu_device_count

    return get_tpu_device_count()


def _chip_name() -> str:
    """Such as ``v5e``."""
    from torch_tpu._internal.utils.hardware import get_tpu_device_name

    return get_tpu_device_name().removeprefix("TPU ")


def _device() -> torch.device:
    """Every rank has this name for its own chip."""
    return torch.device("tpu", 0)


def _is_running() -> bool:
    if not _has_chips():
        return False
    from torch_tpu._internal.device import _device_ops_backend

    return _device_ops_backend._is_initialized()  # the public query warns that it is experimental


def _start_deferred() -> None:
    """Starts the operations that the runtime has put off, and doesn't wait for them."""
    from torch_tpu._internal import execution_mode as modes
    from torch_tpu._internal.sync import synchronize

    # Inside `torch.compile` the mode is another
    if not torch.compiler.is_compiling() and modes.eager_mode == modes.EagerMode.DEFER_AND_FUSE and _is_running():
        synchronize()


def _generator() -> torch.Generator:
    _tpu()._lazy_init()
    return _tpu()._get_generator(_device())


_RAN_AT_IMPORT = _is_running()


def _refuse_running_runtime() -> None:
    """A runtime that has started holds the chips, and ignores the variables that would make it a rank."""
    if not _is_running():
        return
    if _RAN_AT_IMPORT:
        cause = "It had started before Lightning was imported, as on `torch.manual_seed`: import Lightning first."
    elif count := sum(issubclass(type(item), torch.Tensor) and item.device.type == "tpu" for item in gc.get_objects()):
        cause = f"Moving tensors to the device has started it: {count} are there."
    else:
        cause = "An earlier run on one device has started it, or a `backward()`, which does so even on the CPU."
    raise RuntimeError(
        f"Runtime is already initialized: this process holds TorchTPU's chips, so it can't start ranks on them. {cause}"
        " Restart the process or the notebook's kernel, and leave that to Lightning's hooks or the launched function."
        " Or go on in this process with `devices=1`."
    )


def _open_chip(index: int) -> None:
    """For ``devices=[index]``. A process has one chip."""
    if _is_running():
        _share_claimed_chip(index)
    else:
        _claim_chip(index)
        torch.empty(0, device=_device())
