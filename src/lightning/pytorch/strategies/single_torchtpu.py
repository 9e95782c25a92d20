from contextlib import AbstractContextManager
from typing import Any, Optional

import torch

from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.torchtpu.checkpoints import _on_host
from lightning.fabric.utilities.torchtpu.runtime import _device, _open_chip, _start_deferred
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies.single_device import SingleDeviceStrategy
from lightning.pytorch.strategies.strategy import Strategy


class _OnTorchTPU(Strategy):
    """What each of TorchTPU's strategies does with its chip."""

    @property
    def root_device(self) -> torch.device:
        return _device()

    def model_to_device(self) -> None:
        with _keep_parameters(self.model):
            super().model_to_device()  # type: ignore[safe-super]

    def post_training_step(self) -> None:
        _start_deferred()  # while the loss is alive. Once it is a temporary of two results, the runtime cuts far more.
        super().post_training_step()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        super().save_checkpoint(_on_host(checkpoint) if self.is_global_zero else checkpoint, filepath, storage_options)

    def teardown(self) -> None:
        with _keep_parameters(self.lightning_module):
            super().teardown()


class SingleDeviceTorchTPUStrategy(_OnTorchTPU, SingleDeviceStrategy):
    """Strategy for one TPU chip through TorchTPU."""


class LoneTorchTPUStrategy(SingleDeviceTorchTPUStrategy):
    """Also keeps metrics and libraries from talking to other ranks, where the script has a process group."""

    _resumes_exactly = True

    def setup_environment(self) -> None:
        if self._chosen_core is not None:
            _open_chip(self._chosen_core)
        super().setup_environment()

    def _own_world(self) -> AbstractContextManager:
        from lightning.fabric.utilities.patches.group_of_one import _without_other_ranks

        return _without_other_ranks()
