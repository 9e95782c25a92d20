from typing import Union

import torch
from typing_extensions import override

from lightning.fabric.accelerators.accelerator import Accelerator
from lightning.fabric.utilities.torchtpu.persistent_cache import _bound_cache_folders
from lightning.fabric.utilities.torchtpu.runtime import _chip_count, _device


class TorchTPUAccelerator(Accelerator):
    """Accelerator for TPUs through TorchTPU. ``accelerator="tpu"`` selects it where ``torch-tpu`` is installed.

    .. warning::  This is an :ref:`experimental <versioning:Experimental API>` feature.

    """

    @override
    def setup_device(self, device: torch.device) -> None:
        """A process has one chip, which the runtime opens when it is first used."""
        _bound_cache_folders()

    @override
    def teardown(self) -> None:
        """The runtime keeps its chip until the process ends."""

    @staticmethod
    @override
    def parse_devices(devices: Union[int, str, list[int]]) -> int:
        count = _chip_count()
        choices = {"1": 1, "[0]": 1, "0,": 1, "-1": count, str(count): count, str(list(range(count))): count}
        if str(devices) not in choices:
            raise ValueError(
                f"`devices` can only be 'auto', 1 or {count} on this TPU. Got {devices!r}. To choose the chip of"
                " `devices=1`, set `TPU_VISIBLE_CHIPS`."
            )
        return choices[str(devices)]

    @staticmethod
    @override
    def get_parallel_devices(devices: Union[int, str, list[int]]) -> list[torch.device]:
        return [_device()] * TorchTPUAccelerator.parse_devices(devices)

    @staticmethod
    @override
    def auto_device_count() -> int:
        return _chip_count()

    @staticmethod
    @override
    def is_available() -> bool:
        return _chip_count() > 0

    @staticmethod
    @override
    def name() -> str:
        return "tpu"
