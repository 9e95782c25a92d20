import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.xla.metrics import _sync_metrics_over_ranks
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        original(XLAAccelerator.setup_device)(self, device)
        _sync_metrics_over_ranks()
