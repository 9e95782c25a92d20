from collections.abc import Callable

from torch import Tensor

from lightning.fabric.utilities.xla.packing import _reduce_packed
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _packs_reductions = True

    def _reduce_together(self, tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
        return _reduce_packed(tensors, reduce)
