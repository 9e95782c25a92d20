from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Optional, Union

import torch
from torch.nn import Module
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.plugins import XLACheckpointIO
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.fabric.utilities.types import _DEVICE
from lightning.fabric.utilities.xla.alone import _alone
from lightning.fabric.utilities.xla.checkpoint_plugins import _ANY_CHECKPOINT_IO, _saving_from_host
from lightning.fabric.utilities.xla.checkpointed_layers import (
    _checkpoint_layers,
    _layer_classes,
    _missing_layers,
    _release_layers,
)
from lightning.fabric.utilities.xla.device import _name_device, _open_core, _use_device
from lightning.fabric.utilities.xla.first_use import _note_first_use
from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl
from lightning.fabric.utilities.xla.open_graph import _continues_graph
from lightning.fabric.utilities.xla.slowness import _XLA_STEP_WATCH
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend, original


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    _graph_control = _XLAGraphControl()
    _step_watch = _XLA_STEP_WATCH
    _resumes_exactly = True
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
        super().__init__(_name_device(device, upstream._XLA_AVAILABLE), accelerator, checkpoint_io, precision_plugin)
        self.debug = debug

    @contextmanager
    def _own_world(self) -> Iterator[None]:
        # Some builds of torch have no `torch.distributed`
        from lightning.fabric.utilities.patches.group_of_one import _without_other_ranks

        with _alone(), _without_other_ranks():
            yield

    @override
    def setup_environment(self) -> None:
        _note_first_use()
        if self._chosen_core is not None:
            self._root_device = _open_core(self._chosen_core)
        _use_device(self.root_device)
        super().setup_environment()

    @override
    def model_to_device(self) -> None:
        with _keep_parameters(self.model):
            super().model_to_device()

    @override
    def _setup_model(self, model: Module) -> Module:
        if self._checkpointed_layers and not _checkpoint_layers(model, self._checkpointed_layers):
            raise _missing_layers(self._checkpointed_layers)
        return super()._setup_model(model)

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        if not _continues_graph():
            self._graph_control.flush()  # or all batches without an optimizer step would be compiled as one graph
        return super().batch_to_device(batch, device, dataloader_idx)

    checkpoint_io = _ANY_CHECKPOINT_IO

    @override
    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with _saving_from_host(self):
            super().save_checkpoint(*args, **kwargs)

    @override
    def teardown(self) -> None:
        _release_layers(self.lightning_module)
        with _keep_parameters(self.lightning_module):
            original(SingleDeviceXLAStrategy.teardown)(self)
