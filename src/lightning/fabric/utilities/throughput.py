from typing import Optional, Union

import torch

from lightning.fabric.utilities import throughput as upstream
from lightning.fabric.utilities.peak_flops import _peak_flops
from lightning.fabric.utilities.torchtpu.runtime import _chip_name
from lightning.fabric.utilities.xla.device import _chip_and_devices
from lightning_tpu.graft import original


def get_available_flops(device: torch.device, dtype: Union[torch.dtype, str]) -> Optional[int]:
    if device.type == "xla" and (peak := _peak_flops(*_chip_and_devices())):
        return peak
    if device.type == "tpu":
        return _peak_flops(_chip_name(), devices=1)
    return original(upstream.get_available_flops)(device, dtype)
