from typing import Any, Optional

from torch.nn import Module
from typing_extensions import override

from lightning.fabric.accelerators import Accelerator
from lightning.fabric.plugins import XLAPrecision
from lightning.fabric.plugins.io.xla import XLACheckpointIO
from lightning.fabric.strategies import single_xla as upstream
from lightning.fabric.utilities.types import _DEVICE
from lightning.fabric.utilities.xla.checkpointed_layers import _checkpoint_layers, _layer_classes, _missing_layers
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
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
        original(SingleDeviceXLAStrategy.__init__)(self, device, accelerator, checkpoint_io, precision)

    @override
    def setup_module(self, module: Module) -> Module:
        self._has_found_layers |= _checkpoint_layers(module, self._checkpointed_layers)
        if self._checkpointed_layers and not self._has_found_layers:
            raise _missing_layers(self._checkpointed_layers)
        return super().setup_module(module)
