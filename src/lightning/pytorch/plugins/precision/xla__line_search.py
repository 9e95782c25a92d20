from functools import partial
from typing import Any, Callable

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.types import Steppable
from lightning.fabric.utilities.xla.optimizers import _steers_by_loss, _with_mean_loss
from lightning.pytorch.plugins.precision import xla as upstream
from lightning_tpu.graft import Amend


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def _wrap_closure(self, model: "pl.LightningModule", optimizer: Steppable, closure: Callable[[], Any]) -> Any:
        with_hooks = partial(super()._wrap_closure, model, optimizer, closure)
        return _with_mean_loss(with_hooks) if _steers_by_loss(type(optimizer)) else with_hooks()
