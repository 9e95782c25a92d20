from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Optional

import torch
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.xla_spmd import _Sharding, _use_spmd
from lightning.fabric.utilities.init import _EmptyInit
from lightning.fabric.utilities.xla.spmd import _materialize
from lightning.pytorch.strategies.single_xla import SingleDeviceXLAStrategy


class XLASPMDStrategy(_Sharding, SingleDeviceXLAStrategy):
    """Shards parameters, gradients and optimizer state over a TPU host's chips. The module sees one device.

    Args:
        tensor_parallel_size: How many chips share the work of one layer. The others share the batch.
        tensor_parallel_rules: The dimension that those split, by a parameter's name or its ending, with ``*`` allowed.
        state_dict_type: Whether a checkpoint is one ordinary file, or a folder of shards.

    """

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
