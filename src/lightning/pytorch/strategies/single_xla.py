from typing import Any, Optional, Union

import torch
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.types import _DEVICE
from lightning.fabric.utilities.xla.device import _name_device, _use_device
from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.plugins.precision.xla import XLAPrecision
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    _graph_control = _XLAGraphControl()

    def __init__(
        self,
        device: _DEVICE,
        accelerator: Optional["pl.accelerators.Accelerator"] = None,
        checkpoint_io: Optional[Union[XLACheckpointIO, _WrappingCheckpointIO]] = None,
        precision_plugin: Optional[XLAPrecision] = None,
        debug: bool = False,
    ):
        super().__init__(_name_device(device, upstream._XLA_AVAILABLE), accelerator, checkpoint_io, precision_plugin)
        self.debug = debug

    @override
    def setup_environment(self) -> None:
        _use_device(self.root_device)
        super().setup_environment()

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        import torch_xla.core.xla_model as xm

        xm.mark_step()  # or all batches without an optimizer step would be compiled as one graph
        return super().batch_to_device(batch, device, dataloader_idx)

    @override
    def model_to_device(self) -> None:
        with _keep_parameters(self.model):
            super().model_to_device()

    @override
    def teardown(self) -> None:
        with _keep_parameters(self.lightning_module):
            original(SingleDeviceXLAStrategy.teardown)(self)
