from typing import TYPE_CHECKING, Any, Optional

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.launchers.supervised.stopping import _exit_if_asked
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.two_ranks.siblings import _refuse_optimizers_of_sibling
from lightning_tpu.graft import Amend

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import _LRScheduler


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_module_and_optimizers(
        self, module: Module, optimizers: list[Optimizer], scheduler: Optional["_LRScheduler"] = None
    ) -> tuple[Module, list[Optimizer], Optional["_LRScheduler"]]:
        _refuse_optimizers_of_sibling(optimizers)
        return super().setup_module_and_optimizers(module, optimizers, scheduler)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = super().optimizer_step(optimizer, **kwargs)
        _exit_if_asked()
        return result
