from typing import Any

from typing_extensions import override

from lightning.fabric.plugins.precision import xla as upstream
from lightning.fabric.utilities.types import Optimizable
from lightning.fabric.utilities.xla.gradient_copies import _drop_gradient_bases
from lightning_tpu.graft import Amend, original


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def optimizer_step(self, optimizer: Optimizable, **kwargs: Any) -> Any:
        _drop_gradient_bases([optimizer])
        return original(XLAPrecision.optimizer_step)(self, optimizer, **kwargs)
