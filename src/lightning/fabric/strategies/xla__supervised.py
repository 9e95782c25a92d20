import signal
from typing import TYPE_CHECKING, Any, Optional

from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.strategies.launchers.supervised.stopping import _ranks_stop_here
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.two_ranks.siblings import _refuse_optimizers_of_sibling
from lightning_tpu.graft import Amend

if TYPE_CHECKING:
    from torch.optim.lr_scheduler import _LRScheduler


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _optimizer_steps = 0

    @override
    def setup_module_and_optimizers(
        self, module: Module, optimizers: list[Optimizer], scheduler: Optional["_LRScheduler"] = None
    ) -> tuple[Module, list[Optimizer], Optional["_LRScheduler"]]:
        _refuse_optimizers_of_sibling(optimizers)
        return super().setup_module_and_optimizers(module, optimizers, scheduler)

    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        result = super().optimizer_step(optimizer, **kwargs)
        self._optimizer_steps += 1
        if _ranks_stop_here(self._optimizer_steps, position=self._optimizer_steps, batches=self._optimizer_steps):
            raise SystemExit(128 + signal.SIGTERM)  # on every rank, so a `finally` block can save a checkpoint
        return result
