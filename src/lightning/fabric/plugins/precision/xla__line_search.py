from functools import partial
from typing import Any

from typing_extensions import override

from lightning.fabric.plugins.precision import xla as upstream
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.optimizers import _steers_by_loss, _with_mean_loss
from lightning_tpu.graft import Amend, original


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        if "closure" in kwargs and _steers_by_loss(type(optimizer)):
            kwargs["closure"] = partial(_with_mean_loss, kwargs["closure"])
        return original(XLAPrecision.optimizer_step)(self, optimizer, **kwargs)
