from collections.abc import Iterator
from typing import Any, Optional

import torch
from torch.nn import Module
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLAPrecision
from lightning.fabric.plugins.io.xla import XLACheckpointIO
from lightning.fabric.strategies import single_xla as upstream
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.types import _DEVICE, _Stateful
from lightning.fabric.utilities.xla.device import _name_device, _use_device
from lightning_tpu.graft import Amend


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    def __init__(
        self,
        device: _DEVICE,
        accelerator: Optional[Accelerator] = None,
        checkpoint_io: Optional[XLACheckpointIO] = None,
        precision: Optional[XLAPrecision] = None,
    ):
        super().__init__(_name_device(device, upstream._XLA_AVAILABLE), accelerator, checkpoint_io, precision)

    @property
    @override
    def root_device(self) -> torch.device:
        # Fabric needs no `launch()` on one device, so this is the one place that every use of the device goes through
        _use_device(self._root_device)
        return self._root_device

    @override
    def module_to_device(self, module: Module) -> None:
        with _keep_parameters(module):
            super().module_to_device(module)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> DataLoader:
        return _GraphPerBatch(dataloader)  # type: ignore[return-value]


class _GraphPerBatch:
    """Ends the graph after each batch. A loop without an optimizer step would otherwise compile one for all batches."""

    def __init__(self, dataloader: DataLoader) -> None:
        vars(self).update(getattr(dataloader, "__dict__", {}))
        self._batches = dataloader
        if isinstance(dataloader, _Stateful):
            self.state_dict, self.load_state_dict = dataloader.state_dict, dataloader.load_state_dict

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        import torch_xla

        for batch in self._batches:
            yield batch
            torch_xla.sync()
