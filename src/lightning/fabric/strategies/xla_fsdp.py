from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional, Union

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.pending_writes import _finish_writes
from lightning.fabric.utilities.types import Optimizable, ReduceOp
from lightning.fabric.utilities.xla.batch_loader import _batch_loader
from lightning.fabric.utilities.xla.checkpoint_plugins import _ANY_CHECKPOINT_IO, _saving_from_host
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce
from lightning.fabric.utilities.xla.dtype import _is_true_half
from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl
from lightning.fabric.utilities.xla.objects import _named_barrier
from lightning.fabric.utilities.xla.optimizers import _adapted_to_xla
from lightning.fabric.utilities.xla.ranks import _broadcast, _enter_rank
from lightning.fabric.utilities.xla.slowness import _XLA_STEP_WATCH
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    _graph_control = _XLAGraphControl()
    _step_watch = _XLA_STEP_WATCH

    @override
    def setup_environment(self) -> None:
        original(XLAFSDPStrategy.setup_environment)(self)
        _enter_rank(self)

    @override
    def setup_module(self, module: Module) -> Module:
        if _is_true_half(self.precision.precision):  # FSDP takes only float32, and casts what it has gathered
            module.float()
        return original(XLAFSDPStrategy.setup_module)(self, module)

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _batch_loader(dataloader, self.root_device)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        with _adapted_to_xla(optimizer):
            return original(XLAFSDPStrategy.optimizer_step)(self, optimizer, **kwargs)

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast(obj, src) if self._launched else obj

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        return _all_gather(tensor, sync_grads) if self._launched else tensor

    @override
    def all_reduce(
        self, output: Union[Tensor, Any], group: Optional[Any] = None, reduce_op: Optional[Union[ReduceOp, str]] = None
    ) -> Tensor:
        return _all_reduce(output, reduce_op) if self._launched else output

    checkpoint_io = _ANY_CHECKPOINT_IO

    def _save_checkpoint_shard(
        self,
        path: Path,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any],
        filter: Optional[dict[str, Callable[[str, Any], bool]]],
    ) -> None:
        if not self._sequential_save:  # a slower rank may not have checked yet that the folder is empty
            self.barrier("before saving shards")
        with _saving_from_host(self):
            original(XLAFSDPStrategy._save_checkpoint_shard)(self, path, state, storage_options, filter)
        if self._state_dict_type == "full" or self._sequential_save:  # joining or the next rank needs the whole file
            _finish_writes(self.checkpoint_io)
