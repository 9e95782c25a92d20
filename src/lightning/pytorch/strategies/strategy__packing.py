from collections.abc import Callable

from torch import Tensor

from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether the step values of a `log_dict` go to `_reduce_together`
    _packs_reductions = False

    def _reduce_together(self, tensors: list[Tensor], reduce: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """What ``reduce`` gives for each tensor, in as few calls as may be."""
        return list(map(reduce, tensors))
