from lightning.fabric.utilities.torchtpu.choice import _specialize
from lightning.fabric.utilities.torchtpu.joining import _host_count
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, ModelParallelStrategy, SingleDeviceStrategy
from lightning.pytorch.strategies.single_torchtpu import SingleDeviceTorchTPUStrategy
from lightning.pytorch.strategies.torchtpu_ddp import TorchTPUDDPStrategy
from lightning.pytorch.strategies.torchtpu_model_parallel import TorchTPUModelParallelStrategy
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    def _init_strategy(self) -> None:
        original(_AcceleratorConnector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator) and not isinstance(self.strategy, DeepSpeedStrategy):
            self._num_nodes_flag = max(self._num_nodes_flag, _host_count())
            _specialize(self.strategy, SingleDeviceStrategy, SingleDeviceTorchTPUStrategy)
            _specialize(self.strategy, DDPStrategy, TorchTPUDDPStrategy)
            _specialize(self.strategy, ModelParallelStrategy, TorchTPUModelParallelStrategy)
