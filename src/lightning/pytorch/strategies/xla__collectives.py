import builtins
from contextlib import nullcontext
from typing import Any, Optional, Union

from torch import Tensor
from torch.nn import Module
from typing_extensions import override

from lightning.fabric.utilities.types import ReduceOp
from lightning.fabric.utilities.xla.collectives import _all_gather, _all_reduce, _lazy_collectives
from lightning.fabric.utilities.xla.module import _clear_for_broadcast
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects, _named_barrier
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def _setup_model(self, model: Module) -> Module:  # type: ignore
        if self._sync_module_states and not self.is_global_zero:
            _clear_for_broadcast(model)
        return model

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        return _broadcast_object(obj, src) if self._launched else obj

    @override
    def barrier(self, name: Optional[str] = None, *args: Any, **kwargs: Any) -> None:
        if self._launched:
            _named_barrier(name)

    @override
    def reduce(
        self,
        output: Union[Tensor, Any],
        group: Optional[Any] = None,
        reduce_op: Optional[Union[ReduceOp, str]] = "mean",
    ) -> Tensor:
        return _all_reduce(output, reduce_op) if self._launched else output

    @override
    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        if not self._launched:
            return decision
        decisions = _gather_objects(bool(decision), "reduce_boolean_decision") or []
        return builtins.all(decisions) if all else any(decisions)

    @override
    def all_gather(self, tensor: Tensor, group: Optional[Any] = None, sync_grads: bool = False) -> Tensor:
        if not self._launched:
            return tensor
        in_training_step = getattr(self.lightning_module, "_current_fx_name", None) == "training_step"
        with _lazy_collectives() if in_training_step else nullcontext():  # a step stays one graph
            return _all_gather(tensor, sync_grads)
