from typing import Any

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies.model_parallel import ModelParallelStrategy
from lightning.fabric.strategies.torchtpu_ddp import _TorchTPURanks
from lightning.fabric.utilities.torchtpu.ranks import _join_world
from lightning.fabric.utilities.torchtpu.sharding import _move_before_sharding


class TorchTPUModelParallelStrategy(_TorchTPURanks, ModelParallelStrategy):
    """Strategy for FSDP2 and tensor parallelism on several TPU chips through TorchTPU."""

    @override
    def setup_module(self, module: Module) -> Module:
        _move_before_sharding(module)
        return super().setup_module(module)

    @override
    def load_checkpoint(self, path: Any, state: Any = None, *args: Any, **kwargs: Any) -> dict[str, Any]:
        for obj in state.values() if isinstance(state, dict) else ():
            if isinstance(obj, Optimizer) and not obj.state:
                obj.zero_grad()  # or PyTorch makes no state for it, and so loads none
        return super().load_checkpoint(path, state, *args, **kwargs)


class TorchTPUShardedStrategy(TorchTPUModelParallelStrategy):
    """Also gives the ranks the batches of one device."""

    @override
    def setup_environment(self) -> None:
        super().setup_environment()
        _join_world(self, self.device_mesh["tensor_parallel"].size())
