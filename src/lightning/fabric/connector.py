from typing import Optional

from lightning.fabric import connector as upstream
from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator
from lightning.fabric.plugins import MixedPrecision, Precision
from lightning.fabric.strategies import DDPStrategy, DeepSpeedStrategy, ModelParallelStrategy, SingleDeviceStrategy
from lightning.fabric.strategies.single_torchtpu import LoneTorchTPUStrategy, _OnTorchTPU
from lightning.fabric.strategies.torchtpu import TorchTPUStrategy
from lightning.fabric.strategies.torchtpu_model_parallel import TorchTPUShardedStrategy
from lightning.fabric.utilities.ddp_flag import _replace_ddp
from lightning.fabric.utilities.one_chip import _tell_chosen_core
from lightning.fabric.utilities.torchtpu.choice import (
    _choose_torchtpu,
    _is_mixed,
    _move_to_torchtpu,
    _require_own,
    _take_chosen_chip,
)
from lightning_tpu.graft import Amend, original

# Each of Lightning's strategies that can run on TorchTPU, and what it runs as
_ON_TORCHTPU: dict[type, type] = {
    SingleDeviceStrategy: LoneTorchTPUStrategy,
    DDPStrategy: TorchTPUStrategy,
    ModelParallelStrategy: TorchTPUShardedStrategy,
}


class _Connector(upstream._Connector, metaclass=Amend):
    _chosen_chip: Optional[int] = None

    @staticmethod
    def _choose_auto_accelerator() -> str:
        if TorchTPUAccelerator.is_available():
            return "tpu"
        return original(_Connector._choose_auto_accelerator)()

    def _set_parallel_devices_and_init_accelerator(self) -> None:
        _choose_torchtpu(self, TorchTPUAccelerator)
        _take_chosen_chip(self, TorchTPUAccelerator)
        original(_Connector._set_parallel_devices_and_init_accelerator)(self)

    def _check_strategy_and_fallback(self) -> None:
        _replace_ddp(self, DDPStrategy)
        original(_Connector._check_strategy_and_fallback)(self)

    def _init_strategy(self) -> None:
        original(_Connector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator) and not isinstance(self.strategy, DeepSpeedStrategy):
            _move_to_torchtpu(self, _ON_TORCHTPU)

    def _check_and_init_precision(self) -> Precision:
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _require_own(self.strategy, _OnTorchTPU)
            if _is_mixed(self._precision_instance, self._precision_input, MixedPrecision):
                return MixedPrecision("bf16-mixed", "tpu")
        return original(_Connector._check_and_init_precision)(self)

    def _lazy_init_strategy(self) -> None:
        _tell_chosen_core(self)
        original(_Connector._lazy_init_strategy)(self)
