from typing import Any

from torch import Tensor
from typing_extensions import override

import lightning.pytorch as pl
from lightning.pytorch.tuner import lr_finder as upstream
from lightning.pytorch.utilities.types import STEP_OUTPUT
from lightning_tpu.graft import Amend, original


class _LRCallback(upstream._LRCallback, metaclass=Amend):
    @override
    def on_train_batch_end(
        self, trainer: "pl.Trainer", pl_module: "pl.LightningModule", outputs: STEP_OUTPUT, batch: Any, batch_idx: int
    ) -> None:
        if trainer.strategy._tunes_on_mean_loss and (isinstance(outputs, Tensor) or outputs):
            loss = outputs if isinstance(outputs, Tensor) else outputs["loss"]
            outputs = {"loss": trainer.strategy.reduce(loss, reduce_op="mean")}
        original(_LRCallback.on_train_batch_end)(self, trainer, pl_module, outputs, batch, batch_idx)
