import torch
from typing_extensions import override

from lightning.fabric.strategies import single_xla as upstream
from lightning.fabric.utilities.xla.first_use import _note_first_use
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    @property
    @override
    def root_device(self) -> torch.device:
        _note_first_use()
        return original(SingleDeviceXLAStrategy.root_device.fget)(self)
