from typing import Any, Optional, Union

from torch.nn import Module
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.utilities.types import _DEVICE
from lightning.fabric.utilities.xla.checkpointed_layers import (
    _checkpoint_layers,
    _layer_classes,
    _missing_layers,
    _release_layers,
)
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.plugins.precision.xla import XLAPrecision
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    _checkpointed_layers: tuple[type, ...] = ()

    def __init__(
        self,
        device: _DEVICE,
        accelerator: Optional["pl.accelerators.Accelerator"] = None,
        checkpoint_io: Optional[Union[XLACheckpointIO, _WrappingCheckpointIO]] = None,
        precision_plugin: Optional[XLAPrecision] = None,
        debug: bool = False,
        activation_checkpointing_policy: Optional[Any] = None,
    ):
        self._checkpointed_layers = _layer_classes(activation_checkpointing_policy)
        original(SingleDeviceXLAStrategy.__init__)(self, device, accelerator, checkpoint_io, precision_plugin, debug)

    @override
    def _setup_model(self, model: Module) -> Module:
        if self._checkpointed_layers and not _checkpoint_layers(model, self._checkpointed_layers):
            raise _missing_layers(self._checkpointed_layers)
        return super()._setup_model(model)

    @override
    def teardown(self) -> None:
        _release_layers(self.lightning_module)
        original(SingleDeviceXLAStrategy.teardown)(self)
