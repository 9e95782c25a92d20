from lightning.fabric import connector as upstream
from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator
from lightning.fabric.utilities.torchtpu.slowness import _TORCHTPU_STEP_WATCH
from lightning_tpu.graft import Amend, original


class _Connector(upstream._Connector, metaclass=Amend):
    def _init_strategy(self) -> None:
        original(_Connector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            self.strategy._step_watch = _TORCHTPU_STEP_WATCH
