from lightning.fabric import connector as upstream
from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator
from lightning.fabric.strategies import SingleDeviceStrategy
from lightning.fabric.strategies.single_torchtpu import SingleDeviceTorchTPUStrategy
from lightning.fabric.utilities.torchtpu.choice import _choose_torchtpu, _specialize
from lightning_tpu.graft import Amend, original


class _Connector(upstream._Connector, metaclass=Amend):
    def _set_parallel_devices_and_init_accelerator(self) -> None:
        _choose_torchtpu(self, TorchTPUAccelerator)
        original(_Connector._set_parallel_devices_and_init_accelerator)(self)

    def _init_strategy(self) -> None:
        original(_Connector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _specialize(self.strategy, SingleDeviceStrategy, SingleDeviceTorchTPUStrategy)
