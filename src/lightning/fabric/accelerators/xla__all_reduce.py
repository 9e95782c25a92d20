import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.xla.all_reduce import _guard_all_reduce
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        original(XLAAccelerator.setup_device)(self, device)
        if _is_replicated():
            _guard_all_reduce()
