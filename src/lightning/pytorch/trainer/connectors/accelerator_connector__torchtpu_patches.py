from lightning.fabric.utilities.torchtpu.patches import _patch_torch
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    def _init_strategy(self) -> None:
        original(_AcceleratorConnector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _patch_torch()
