from lightning.fabric import connector as upstream
from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator
from lightning.fabric.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from lightning.fabric.strategies.single_torchtpu import SingleDeviceTorchTPUStrategy
from lightning.fabric.strategies.torchtpu_ddp import TorchTPUDDPStrategy
from lightning.fabric.utilities.torchtpu.choice import _specialize
from lightning.fabric.utilities.torchtpu.joining import _host_count
from lightning_tpu.graft import Amend, original


class _Connector(upstream._Connector, metaclass=Amend):
    def _init_strategy(self) -> None:
        original(_Connector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator) and not isinstance(self.strategy, DeepSpeedStrategy):
            self._num_nodes_flag = max(self._num_nodes_flag, _host_count())
            _specialize(self.strategy, SingleDeviceStrategy, SingleDeviceTorchTPUStrategy)
            _specialize(self.strategy, DDPStrategy, TorchTPUDDPStrategy)
