from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typing_extensions import override

from lightning.fabric.utilities.torchtpu.sharding import _move_before_sharding
from lightning.pytorch.strategies.model_parallel import ModelParallelStrategy
from lightning.pytorch.strategies.torchtpu_ddp import _TorchTPURanks


class TorchTPUModelParallelStrategy(_TorchTPURanks, ModelParallelStrategy):
    """Strategy for FSDP2 and tensor parallelism on several TPU chips through TorchTPU."""

    @contextmanager
    @override
    def model_sharded_context(self) -> Iterator[None]:
        assert self.lightning_module is not None
        _move_before_sharding(self.lightning_module)
        with self.root_device:  # for the layers that `configure_model` makes
            yield

    @override
    def load_checkpoint(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        assert self.lightning_module is not None
        self.lightning_module.zero_grad()  # or PyTorch makes no state for a new optimizer, and so loads none
        return super().load_checkpoint(*args, **kwargs)
