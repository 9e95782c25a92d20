from collections.abc import Sequence

from torch.nn import Module
from torch.optim import Optimizer

from lightning.fabric import fabric as upstream
from lightning_tpu.graft import Amend, original


class Fabric(upstream.Fabric, metaclass=Amend):
    def _validate_setup_optimizers(self, optimizers: Sequence[Optimizer]) -> None:
        if self._strategy._takes_optimizers_any_time is True:
            if not optimizers:
                raise ValueError("`setup_optimizers` requires at least one optimizer, and got none.")
            self._validate_setup(Module(), optimizers)
            return
        original(Fabric._validate_setup_optimizers)(self, optimizers)
