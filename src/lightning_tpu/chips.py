"""Tells whether the installed runtime can use this host's TPU chips."""

import importlib
import re
from contextlib import suppress
from pathlib import Path

from lightning_tpu.backend import TORCHTPU, installed_backend

PCI_DEVICES = Path("/sys/bus/pci/devices")
_TPU = re.compile(r"^PCI_ID=1AE0:00(27|56|5E|62|63|6F|76)$", re.MULTILINE)  # as in the Makefile


class RuntimeProblem(RuntimeError):
    """Names the cause, and a way out."""


def chips_on_bus() -> int:
    """This needs no runtime and no network."""
    with suppress(OSError):
        return sum(bool(_TPU.search(file.read_text())) for file in PCI_DEVICES.glob("*/uevent"))
    return 0


def usable_chips() -> int:
    """As the runtime counts them. Raises :class:`RuntimeProblem` if it can't be imported, or misses them."""
    is_torchtpu = installed_backend() == TORCHTPU
    try:
        if is_torchtpu:
            count = importlib.import_module("torch_tpu._internal.utils.hardware").get_tpu_device_count()
        else:
            count = importlib.import_module("torch_xla._internal.tpu").num_available_chips()
    except Exception as error:
        raise RuntimeProblem(f"{'torch_tpu' if is_torchtpu else 'torch_xla'} can't be imported: {error}") from error
    if is_torchtpu and not count and (present := chips_on_bus()):
        raise RuntimeProblem(
            f"This host has {present} TPU chips, but TorchTPU finds none, since it takes only those in /dev/vfio. A"
            " container must be given that folder. For a TPU v4 or older, whose chips are /dev/accel0 and so on,"
            " install lightning-tpu with torch_xla."
        )
    return count
