from collections.abc import Iterator
from typing import Any, Optional

from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_batches import _BatchGatherer
from lightning.pytorch.loops.prediction_sharding import _fill_progress_bar, _is_dealt
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning.pytorch.utilities.types import _PREDICT_OUTPUT
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    _gatherer: Optional[_BatchGatherer] = None
    _requested_return: Optional[bool] = None

    @property
    def return_predictions(self) -> bool:
        return self._return_predictions

    @return_predictions.setter
    def return_predictions(self, return_predictions: Optional[bool] = None) -> None:
        self._requested_return = return_predictions
        if self.trainer.strategy._gathers_predictions is True:
            self._return_predictions = return_predictions is not False
            return
        original(_PredictionLoop.return_predictions.fset)(self, return_predictions)

    @property
    def skip(self) -> bool:
        if self._gatherer is not None:  # a rank without batches still joins the others' collectives
            return not self.trainer.strategy.reduce_boolean_decision(any(self.max_batches), all=False)
        return original(_PredictionLoop.skip.fget)(self)

    def setup_data(self) -> None:
        self._start_gathering()
        original(_PredictionLoop.setup_data)(self)

    def _start_gathering(self) -> None:
        strategy, launcher = self.trainer.strategy, self.trainer.strategy.launcher
        writers = [callback for callback in self.trainer.callbacks if isinstance(callback, BasePredictionWriter)]
        gathers = strategy._gathers_predictions or any(writer._gathers_predictions for writer in writers)
        if self._requested_return is None and writers and gathers and self.trainer.world_size > 1:
            self._return_predictions = False  # who has a writer may have more predictions than one rank can hold
        launchers_own = launcher._gatherer_class() if isinstance(launcher, _Launcher) else None
        self._gatherer = (launchers_own or _BatchGatherer).create(self)

    def reset(self) -> None:
        original(_PredictionLoop.reset)(self)
        if self._gatherer is not None:
            self._gatherer.start()

    def _is_dealt(self, dataloader_idx: int) -> bool:
        loaders: Any = self._combined_loader
        return self._gatherer is not None and _is_dealt(loaders.flattened[dataloader_idx])

    def _predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Optional[Iterator]
    ) -> None:
        is_dealt = dataloader_iter is None and self._is_dealt(dataloader_idx)
        if self._gatherer is not None and dataloader_iter is None:
            self._gatherer.start_batch(batch, dataloader_idx)
        if is_dealt:  # hooks get the index that one device has
            batch_idx = batch_idx * self.trainer.world_size + self.trainer.global_rank
        original(_PredictionLoop._predict_step)(self, batch, batch_idx, dataloader_idx, dataloader_iter)
        if is_dealt:
            _fill_progress_bar(self.trainer, batch_idx, dataloader_idx)

    def _store_data_for_prediction_writer(self, batch_idx: int, dataloader_idx: int) -> bool:
        if self._is_dealt(dataloader_idx):
            batch_idx //= self.trainer.world_size
        return original(_PredictionLoop._store_data_for_prediction_writer)(self, batch_idx, dataloader_idx)

    def on_run_end(self) -> Optional[_PREDICT_OUTPUT]:
        gathered = None if self._gatherer is None else self._gatherer.finish()
        results = original(_PredictionLoop.on_run_end)(self)
        return results if self._gatherer is None else gathered
