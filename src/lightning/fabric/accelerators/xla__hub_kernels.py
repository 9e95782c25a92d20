import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.xla.hub_kernels import _fall_back_from_hub_kernels
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        _fall_back_from_hub_kernels()
        original(XLAAccelerator.setup_device)(self, device)
