import torch
from typing_extensions import override

from lightning.fabric.accelerators import torchtpu as upstream
from lightning_tpu.graft import Amend


class TorchTPUAccelerator(upstream.TorchTPUAccelerator, metaclass=Amend):
    @override
    def setup_device(self, device: torch.device) -> None:
        """A process has one chip, which the runtime opens when it is first used."""
