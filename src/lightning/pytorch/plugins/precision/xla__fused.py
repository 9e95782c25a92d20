from typing import Any, Callable

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.optimizers import _unfused
from lightning.pytorch.plugins.precision import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def optimizer_step(  # type: ignore[override]
        self,
        optimizer: Optimizable,
        model: "pl.LightningModule",
        closure: Callable[[], Any],
        **kwargs: Any,
    ) -> Any:
        with _unfused(optimizer):
            return original(XLAPrecision.optimizer_step)(self, optimizer, model, closure, **kwargs)
