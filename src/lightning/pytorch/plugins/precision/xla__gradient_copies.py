from torch import Tensor
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.xla.gradient_copies import _drop_gradient_bases
from lightning.pytorch.plugins.precision import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def post_backward(self, tensor: Tensor, module: "pl.LightningModule") -> Tensor:  # type: ignore[override]
        _drop_gradient_bases(module.trainer.optimizers)
        return original(XLAPrecision.post_backward)(self, tensor, module)
