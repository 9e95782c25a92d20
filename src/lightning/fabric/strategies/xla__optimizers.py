from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.two_ranks.siblings import _belongs_to_sibling
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _takes_optimizers_any_time = True

    @override
    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        if _belongs_to_sibling([optimizer]):
            raise RuntimeError(
                "This optimizer holds the parameters of another rank: on TPU v2 and v3, two ranks share the global"
                " variables of a process. Build it in the launched function, or pass it to `fabric.launch`."
            )
        return original(XLAStrategy.setup_optimizer)(self, optimizer)
