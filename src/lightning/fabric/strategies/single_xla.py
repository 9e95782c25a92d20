from typing import Any, Optional

import torch
from torch.nn import Module
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLACheckpointIO, XLAPrecision
from lightning.fabric.strategies import single_xla as upstream
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.types import _DEVICE
from lightning.fabric.utilities.xla.alone import _alone
from lightning.fabric.utilities.xla.checkpoint_plugins import _ANY_CHECKPOINT_IO, _saving_from_host
from lightning.fabric.utilities.xla.checkpointed_layers import _checkpoint_layers, _layer_classes, _missing_layers
from lightning.fabric.utilities.xla.device import _name_device, _open_core, _use_device
from lightning.fabric.utilities.xla.first_use import _note_first_use
from lightning.fabric.utilities.xla.open_graph import _GraphPerBatch
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.slowness import _XLA_STEP_WATCH
from lightning_tpu.graft import Amend


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    _step_watch = _XLA_STEP_WATCH
    _checkpointed_layers: tuple[type, ...] = ()
    _has_found_layers = False

    def __init__(
        self,
        device: _DEVICE,
        accelerator: Optional[Accelerator] = None,
        checkpoint_io: Optional[XLACheckpointIO] = None,
        precision: Optional[XLAPrecision] = None,
        activation_checkpointing_policy: Optional[Any] = None,
    ):
        self._checkpointed_layers = _layer_classes(activation_checkpointing_policy)
        super().__init__(_name_device(device, upstream._XLA_AVAILABLE), accelerator, checkpoint_io, precision)

    @property
    @override
    def root_device(self) -> torch.device:
        # Fabric needs no `launch()` on one device, so this is the one place that every use of the device goes through
        _note_first_use()
        if (index := vars(self).pop("_chosen_core", None)) is not None:
            self._root_device = _open_core(index)
        _use_device(self._root_device)
        _PATCHES.apply(_When.DEVICE)
        return self._root_device

    @override
    def setup_environment(self) -> None:
        with _alone():
            super().setup_environment()

    @override
    def optimizer_step(self, *args: Any, **kwargs: Any) -> Any:
        with _alone():
            return super().optimizer_step(*args, **kwargs)

    @override
    def module_to_device(self, module: Module) -> None:
        with _keep_parameters(module):
            super().module_to_device(module)

    @override
    def setup_module(self, module: Module) -> Module:
        self._has_found_layers |= _checkpoint_layers(module, self._checkpointed_layers)
        if self._checkpointed_layers and not self._has_found_layers:
            raise _missing_layers(self._checkpointed_layers)
        return super().setup_module(module)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> DataLoader:
        return _GraphPerBatch(dataloader)  # type: ignore[return-value]

    checkpoint_io = _ANY_CHECKPOINT_IO

    @override
    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with _saving_from_host(self):
            super().save_checkpoint(*args, **kwargs)
