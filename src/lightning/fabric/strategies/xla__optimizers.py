from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.two_ranks.siblings import _refuse_optimizers_of_sibling
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _takes_optimizers_any_time = True

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        _refuse_optimizers_of_sibling([optimizer])
        return original(XLAStrategy.setup_optimizer)(self, optimizer)
