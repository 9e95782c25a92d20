from lightning.fabric import connector as upstream
from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator
from lightning.fabric.utilities.torchtpu.patches import _patch_torch
from lightning_tpu.graft import Amend, original


class _Connector(upstream._Connector, metaclass=Amend):
    def _init_strategy(self) -> None:
        original(_Connector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _patch_torch()
