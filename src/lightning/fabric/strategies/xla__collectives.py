from typing import Any, Optional, Union

from torch import Tensor
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.strategy import TBroadcast
from lightning.fabric.utilities.types import ReduceOp
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce
from lightning.fabric.utilities.xla.module import _clear_for_broadcast
from lightning.fabric.utilities.xla.objects import _broadcast_object, _named_barrier
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_module(self, module: Module) -> Module:
        if self._sync_module_states and not self.is_global_zero:
            _clear_for_broadcast(module)
        return original(XLAStrategy.setup_module)(self, module)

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
