from lightning.fabric.utilities.torchtpu.slowness import _TORCHTPU_STEP_WATCH
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    def _init_strategy(self) -> None:
        original(_AcceleratorConnector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            self.strategy._step_watch = _TORCHTPU_STEP_WATCH
