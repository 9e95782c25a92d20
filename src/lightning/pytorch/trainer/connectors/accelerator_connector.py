from collections.abc import Iterable
from typing import Optional, Union

from lightning.fabric.connector import _PRECISION_INPUT
from lightning.fabric.utilities.ddp_flag import _replace_ddp
from lightning.fabric.utilities.one_chip import _tell_chosen_core
from lightning.fabric.utilities.torchtpu.choice import (
    _choose_torchtpu,
    _is_mixed,
    _move_to_torchtpu,
    _require_own,
    _take_chosen_chip,
)
from lightning.pytorch.accelerators import Accelerator, XLAAccelerator
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.plugins import _PLUGIN_INPUT, MixedPrecision, Precision
from lightning.pytorch.strategies import (
    DDPStrategy,
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    SingleDeviceStrategy,
    Strategy,
)
from lightning.pytorch.strategies.single_torchtpu import LoneTorchTPUStrategy, _OnTorchTPU
from lightning.pytorch.strategies.torchtpu import TorchTPUStrategy
from lightning.pytorch.strategies.torchtpu_model_parallel import TorchTPUShardedStrategy
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original

# Each of Lightning's strategies that can run on TorchTPU, and what it runs as
_ON_TORCHTPU: dict[type, type] = {
    SingleDeviceStrategy: LoneTorchTPUStrategy,
    DDPStrategy: TorchTPUStrategy,
    ModelParallelStrategy: TorchTPUShardedStrategy,
}


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    _chosen_chip: Optional[int] = None

    def _check_config_and_set_final_flags(
        self,
        strategy: Union[str, Strategy],
        accelerator: Union[str, Accelerator],
        precision: Optional[_PRECISION_INPUT],
        plugins: Optional[Union[_PLUGIN_INPUT, Iterable[_PLUGIN_INPUT]]],
        sync_batchnorm: bool,
    ) -> None:
        is_fsdp = type(strategy) is FSDPStrategy or strategy in ("xla_fsdp", *FSDPStrategy.get_registered_strategies())
        may_be_tpu = accelerator in ("tpu", "auto") or isinstance(accelerator, XLAAccelerator)
        if is_fsdp and may_be_tpu and XLAAccelerator.is_available():
            raise ValueError("The Trainer has no FSDP on a TPU. To shard the model, pass `strategy='xla_spmd'`.")
        original(_AcceleratorConnector._check_config_and_set_final_flags)(
            self, strategy, accelerator, precision, plugins, sync_batchnorm
        )

    @staticmethod
    def _choose_auto_accelerator() -> str:
        if TorchTPUAccelerator.is_available():
            return "tpu"
        return original(_AcceleratorConnector._choose_auto_accelerator)()

    def _set_parallel_devices_and_init_accelerator(self) -> None:
        _choose_torchtpu(self, TorchTPUAccelerator)
        _take_chosen_chip(self, TorchTPUAccelerator)
        original(_AcceleratorConnector._set_parallel_devices_and_init_accelerator)(self)

    def _check_strategy_and_fallback(self) -> None:
        _replace_ddp(self, DDPStrategy)
        original(_AcceleratorConnector._check_strategy_and_fallback)(self)

    def _init_strategy(self) -> None:
        original(_AcceleratorConnector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator) and not isinstance(self.strategy, DeepSpeedStrategy):
            _move_to_torchtpu(self, _ON_TORCHTPU)

    def _check_and_init_precision(self) -> Precision:
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _require_own(self.strategy, _OnTorchTPU)
            if _is_mixed(self._precision_plugin_flag, self._precision_flag, MixedPrecision):
                return MixedPrecision("bf16-mixed", "tpu")
        return original(_AcceleratorConnector._check_and_init_precision)(self)

    def _lazy_init_strategy(self) -> None:
        _tell_chosen_core(self)
        original(_AcceleratorConnector._lazy_init_strategy)(self)
