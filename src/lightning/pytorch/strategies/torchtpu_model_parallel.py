from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typing_extensions import override

from lightning.fabric.utilities.torchtpu.ranks import _join_world
from lightning.fabric.utilities.torchtpu.sharding import _move_before_sharding
from lightning.pytorch.strategies.model_parallel import ModelParallelStrategy
from lightning.pytorch.strategies.torchtpu_ddp import _TorchTPURanks
from lightning.pytorch.utilities.sharing import _share_for_stage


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

    @override
    def teardown(self) -> None:
        from torch.distributed.fsdp import FSDPModule

        # A forward without a backward leaves whole copies in the place of the parameters that the move has to keep
        for module in self.lightning_module.modules() if self.lightning_module is not None else ():
            if isinstance(module, FSDPModule):
                module.reshard()
        super().teardown()


class TorchTPUShardedStrategy(TorchTPUModelParallelStrategy):
    """Also gives the batches, logged values and predictions of one device."""

    _shards_model = True
    _resumes_exactly = True
    _broadcasts_sigterm = False

    @override
    def setup_environment(self) -> None:
        super().setup_environment()
        _join_world(self, self.device_mesh["tensor_parallel"].size())

    @override
    def process_dataloader(self, dataloader: object) -> object:
        return _share_for_stage(dataloader, self.lightning_module)
