from typing import Any

import torch
from torch.nn import Module

from lightning.fabric.strategies.single_device import SingleDeviceStrategy
from lightning.fabric.strategies.strategy import Strategy
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.torchtpu.checkpoints import _on_host
from lightning.fabric.utilities.torchtpu.runtime import _device, _open_chip


class _OnTorchTPU(Strategy):
    """What each of TorchTPU's strategies does with its chip."""

    @property
    def root_device(self) -> torch.device:
        return _device()

    def module_to_device(self, module: Module) -> None:
        with _keep_parameters(module):
            super().module_to_device(module)  # type: ignore[safe-super]

    def _convert_stateful_objects_in_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        state = super()._convert_stateful_objects_in_state(*args, **kwargs)
        return _on_host(state) if self.is_global_zero else state


class SingleDeviceTorchTPUStrategy(_OnTorchTPU, SingleDeviceStrategy):
    """Strategy for one TPU chip through TorchTPU."""


class LoneTorchTPUStrategy(SingleDeviceTorchTPUStrategy):
    """Also opens the chip that ``devices=[i]`` names."""

    @property
    def root_device(self) -> torch.device:
        # Fabric needs no `launch()` on one device, so this is the one place that every use of the device goes through
        if (index := vars(self).pop("_chosen_core", None)) is not None:
            _open_chip(index)
        return _device()
