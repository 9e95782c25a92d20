from lightning.fabric.utilities.torchtpu.choice import _choose_torchtpu, _specialize
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.strategies.single_torchtpu import SingleDeviceTorchTPUStrategy
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    def _set_parallel_devices_and_init_accelerator(self) -> None:
        _choose_torchtpu(self, TorchTPUAccelerator)
        original(_AcceleratorConnector._set_parallel_devices_and_init_accelerator)(self)

    def _init_strategy(self) -> None:
        original(_AcceleratorConnector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _specialize(self.strategy, SingleDeviceStrategy, SingleDeviceTorchTPUStrategy)
