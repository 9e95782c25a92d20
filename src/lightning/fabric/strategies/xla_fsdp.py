from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Optional, Union

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.types import ReduceOp
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce
from lightning.fabric.utilities.xla.loader import _device_loader
from lightning.fabric.utilities.xla.objects import _broadcast_object, _named_barrier
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank, _shares_process
from lightning_tpu.graft import Amend, original

if TYPE_CHECKING:
    from torch_xla.distributed.parallel_loader import MpDeviceLoader


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        original(XLAFSDPStrategy.setup_environment)(self)
        if _shares_process():
            _set_thread_rank(self.global_rank)
            self.barrier()  # the other thread may be just after the assignment above

    @override
    def process_dataloader(self, dataloader: DataLoader) -> "MpDeviceLoader":
        return _device_loader(dataloader, self.root_device)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        return _all_gather(tensor, sync_grads) if self._launched else tensor

    @override
    def all_reduce(
        self, output: Union[Tensor, Any], group: Optional[Any] = None, reduce_op: Optional[Union[ReduceOp, str]] = None
    ) -> Tensor:
        return _all_reduce(output, reduce_op) if self._launched else output

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    def _save_checkpoint_shard(
        self,
        path: Path,
        state: dict[str, Union[Module, Optimizer, Any]],
        storage_options: Optional[Any],
        filter: Optional[dict[str, Callable[[str, Any], bool]]],
    ) -> None:
        if not self._sequential_save:  # a slower rank may not have checked yet that the folder is empty
            self.barrier("before saving shards")
        original(XLAFSDPStrategy._save_checkpoint_shard)(self, path, state, storage_options, filter)
