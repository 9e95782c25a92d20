from lightning.fabric.utilities.torchtpu.choice import (
    _is_mixed,
    _means_torchtpu,
    _require_own,
    _specialize,
    _strategy_without_xla,
)
from lightning.pytorch.accelerators.torchtpu import TorchTPUAccelerator
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.strategies.single_torchtpu import SingleDeviceTorchTPUStrategy, _OnTorchTPU
from lightning.pytorch.trainer.connectors import accelerator_connector as upstream
from lightning_tpu.graft import Amend, original


class _AcceleratorConnector(upstream._AcceleratorConnector, metaclass=Amend):
    @staticmethod
    def _choose_auto_accelerator() -> str:
        if TorchTPUAccelerator.is_available():
            return "tpu"

        return original(_AcceleratorConnector._choose_auto_accelerator)()

    def _set_parallel_devices_and_init_accelerator(self) -> None:
        if _means_torchtpu(self._accelerator_flag):
            self._accelerator_flag = TorchTPUAccelerator()
            self._strategy_flag = _strategy_without_xla(self._strategy_flag)
        original(_AcceleratorConnector._set_parallel_devices_and_init_accelerator)(self)

    def _init_strategy(self) -> None:
        original(_AcceleratorConnector._init_strategy)(self)
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _specialize(self.strategy, SingleDeviceStrategy, SingleDeviceTorchTPUStrategy)

    def _check_and_init_precision(self) -> Precision:
        if isinstance(self.accelerator, TorchTPUAccelerator):
            _require_own(self.strategy, _OnTorchTPU)
            plugin = self._precision_plugin_flag
            if (plugin is None or type(plugin) is MixedPrecision) and _is_mixed(
                getattr(plugin, "precision", self._precision_flag)
            ):
                return MixedPrecision("bf16-mixed", "tpu")

        return original(_AcceleratorConnector._check_and_init_precision)(self)
