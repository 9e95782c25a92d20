import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.xla.jax_lookup import _look_for_jax_once
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        _look_for_jax_once()
        original(XLAAccelerator.setup_device)(self, device)
