from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Optional

import torch
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.xla_spmd import _Sharding
from lightning.fabric.utilities.init import _EmptyInit
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.spmd import _materialize, _use_spmd
from lightning.pytorch.strategies.launchers.supervised.launcher import _has_state_to_save
from lightning.pytorch.strategies.launchers.xla_spmd import _SPMDLauncher
from lightning.pytorch.strategies.single_xla import SingleDeviceXLAStrategy


class XLASPMDStrategy(_Sharding, SingleDeviceXLAStrategy):
    """Shards parameters, gradients and optimizer state over a TPU host's chips. The module sees one device.

    The arguments are those of Fabric's :class:`~lightning.fabric.strategies.xla_spmd.XLASPMDStrategy`.

    """

    _launcher_class = _SPMDLauncher

    @override
    def setup_environment(self) -> None:
        _use_spmd()
        super().setup_environment()

    @contextmanager
    @override
    def tensor_init_context(self, empty_init: Optional[bool] = None) -> Iterator[None]:
        with _EmptyInit(bool(empty_init)), self.precision_plugin.tensor_init_context():  # on the host
            yield

    @override
    def model_to_device(self) -> None:
        assert self.model is not None
        self._layout.place(self.model)
        super().model_to_device()

    @override
    def setup(self, trainer: "pl.Trainer") -> None:
        super().setup(trainer)
        self._layout.optimizers.update(self.optimizers)
        self._layout.restore()

    @override
    def batch_to_device(self, batch: Any, device: Optional[torch.device] = None, dataloader_idx: int = 0) -> Any:
        self._layout.restore()
        return self._layout.split_rows(super().batch_to_device(batch, device, dataloader_idx))

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if _current.launch is not None or _has_state_to_save(self._launcher, "XLA", filepath):
            super().save_checkpoint(checkpoint, filepath, storage_options)

    @override
    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.lightning_module is not None
        _materialize(self.lightning_module)  # loading into the meta device does nothing
        super().load_model_state_dict(checkpoint, strict)

    @override
    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        super().load_optimizer_state_dict(checkpoint)
        self._layout.restore()

    @override
    def teardown(self) -> None:
        super().teardown()
        self._layout.specs.clear()
        self._layout.optimizers.clear()
