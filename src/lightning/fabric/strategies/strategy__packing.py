from collections.abc import Callable

from torch import Tensor

from lightning.fabric.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether the tensors of a collection go to `_reduce_together`
    _packs_reductions = False

    def _reduce_together(self, tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """What ``reduce`` gives for each tensor, in as few calls as may be."""
        return list(map(reduce, tensors))
