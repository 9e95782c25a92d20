from torch import Tensor
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.rank_context import _context
from lightning.pytorch.plugins.precision import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def post_backward(self, tensor: Tensor, module: "pl.LightningModule") -> Tensor:  # type: ignore[override]
        if not _context.accumulates_gradients:
            module.trainer.strategy._sync_buffers(statistics=False)
        return original(XLAPrecision.post_backward)(self, tensor, module)
