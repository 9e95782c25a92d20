from typing import Optional, Union

import lightning.pytorch as pl
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.core.datamodule import LightningDataModule
from lightning.pytorch.loops.prediction_gatherer import _closes_gatherer
from lightning.pytorch.trainer import trainer as upstream
from lightning.pytorch.utilities.types import _PREDICT_OUTPUT, EVAL_DATALOADERS
from lightning_tpu.graft import Amend, original


class Trainer(upstream.Trainer, metaclass=Amend):
    @_closes_gatherer
    def _predict_impl(
        self,
        model: Optional["pl.LightningModule"] = None,
        dataloaders: Optional[Union[EVAL_DATALOADERS, LightningDataModule]] = None,
        datamodule: Optional[LightningDataModule] = None,
        return_predictions: Optional[bool] = None,
        ckpt_path: Optional[_PATH] = None,
        weights_only: Optional[bool] = None,
    ) -> Optional[_PREDICT_OUTPUT]:
        return original(Trainer._predict_impl)(
            self, model, dataloaders, datamodule, return_predictions, ckpt_path, weights_only
        )

    @property
    def received_sigterm(self) -> bool:
        if isinstance(decision := self.strategy._ranks_stop_here(self), bool):
            return decision
        return original(Trainer.received_sigterm.fget)(self)
