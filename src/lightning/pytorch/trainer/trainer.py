from typing import Optional, Union

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.board import _own_progress
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.pod import _ranks_stop_here
from lightning.pytorch.core.datamodule import LightningDataModule
from lightning.pytorch.trainer import trainer as upstream
from lightning.pytorch.utilities.types import _PREDICT_OUTPUT, EVAL_DATALOADERS
from lightning_tpu.graft import Amend, original


class Trainer(upstream.Trainer, metaclass=Amend):
    def _predict_impl(
        self,
        model: Optional["pl.LightningModule"] = None,
        dataloaders: Optional[Union[EVAL_DATALOADERS, LightningDataModule]] = None,
        datamodule: Optional[LightningDataModule] = None,
        return_predictions: Optional[bool] = None,
        ckpt_path: Optional[_PATH] = None,
        weights_only: Optional[bool] = None,
    ) -> Optional[_PREDICT_OUTPUT]:
        try:
            return original(Trainer._predict_impl)(
                self, model, dataloaders, datamodule, return_predictions, ckpt_path, weights_only
            )
        finally:
            self.predict_loop._stop_gathering()

    @property
    def received_sigterm(self) -> bool:
        if _own_progress() is not None:
            return self._xla_ranks_stop_here()
        return original(Trainer.received_sigterm.fget)(self)

    def _xla_ranks_stop_here(self) -> bool:
        """The ranks of an XLA launch learn of a signal at the same step, whenever it has reached each process."""
        batches = self.fit_loop.epoch_loop.batch_progress.total.completed
        if not self.evaluating and not self.sanity_checking:
            return _ranks_stop_here(self.global_step, position=(batches + 1 << 32) - 1, batches=batches)
        if not getattr(self.strategy, "_pad_eval", True) and self.state.fn == upstream.TrainerFn.FITTING:
            return False  # the ranks run different numbers of steps
        position = (batches << 32) + self._evaluation_loop.batch_progress.current.completed
        return _ranks_stop_here(self.global_step, position, batches=None)
