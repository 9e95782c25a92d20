import torch
from typing_extensions import override

from lightning.fabric.accelerators import xla as upstream
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning.fabric.utilities.xla.persistent_cache import _use_own_cache_folder
from lightning_tpu.graft import Amend, original


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        if _is_replicated():  # for a script that has started the runtime itself, under `torchrun`
            _use_own_cache_folder()
        original(XLAAccelerator.setup_device)(self, device)
