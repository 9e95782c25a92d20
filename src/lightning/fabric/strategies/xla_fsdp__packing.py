from collections.abc import Callable

from torch import Tensor

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.utilities.xla.collectives import _start_collectives
from lightning.fabric.utilities.xla.packing import _reduce_packed
from lightning_tpu.graft import Amend


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    _packs_reductions = True

    def _reduce_together(self, tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
        results = _reduce_packed(tensors, reduce)
        _start_collectives()
        return results
