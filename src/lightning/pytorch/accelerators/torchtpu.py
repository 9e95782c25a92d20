from typing import Any

import torch
from typing_extensions import override

from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator as FabricTorchTPUAccelerator
from lightning.fabric.utilities.types import _DEVICE
from lightning.pytorch.accelerators.accelerator import Accelerator


class TorchTPUAccelerator(Accelerator, FabricTorchTPUAccelerator):
    """Accelerator for TPUs through TorchTPU. ``accelerator="tpu"`` selects it where ``torch-tpu`` is installed.

    .. warning::  This is an :ref:`experimental <versioning:Experimental API>` feature.

    """

    @override
    def get_device_stats(self, device: _DEVICE) -> dict[str, Any]:
        return dict(torch.accelerator.memory_stats(device))
