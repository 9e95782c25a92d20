from collections.abc import Iterator
from typing import Any, Optional

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_gatherer import _PredictionGatherer
from lightning.pytorch.strategies.launchers import _XLALauncher
from lightning.pytorch.utilities.types import _PREDICT_OUTPUT
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    _gatherer: Optional[_PredictionGatherer] = None
    _requested_return: Optional[bool] = None

    @property
    def return_predictions(self) -> bool:
        return self._return_predictions

    @return_predictions.setter
    def return_predictions(self, return_predictions: Optional[bool] = None) -> None:
        self._requested_return = return_predictions
        if isinstance(self.trainer.strategy.launcher, _XLALauncher):
            self._return_predictions = bool(return_predictions)  # the default depends on the callbacks of the run
            return

        original(_PredictionLoop.return_predictions.fset)(self, return_predictions)

    @property
    def skip(self) -> bool:
        if self._gatherer is not None:  # a rank without batches still joins the others' collectives
            return not self.trainer.strategy.reduce_boolean_decision(any(self.max_batches), all=False)
        return original(_PredictionLoop.skip.fget)(self)

    def setup_data(self) -> None:
        self._gatherer = _PredictionGatherer.create(self, self._requested_return)
        original(_PredictionLoop.setup_data)(self)

    def reset(self) -> None:
        original(_PredictionLoop.reset)(self)
        if self._gatherer is not None:
            self._gatherer.start()

    def _stop_gathering(self) -> None:
        if self._gatherer is not None:
            self._gatherer.close()
            self._gatherer = None

    def _predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Optional[Iterator]
    ) -> None:
        if self._gatherer is not None and dataloader_iter is None:
            batch_idx = self._gatherer.start_batch(batch, batch_idx, dataloader_idx)
        original(_PredictionLoop._predict_step)(self, batch, batch_idx, dataloader_idx, dataloader_iter)

    def _store_data_for_prediction_writer(self, batch_idx: int, dataloader_idx: int) -> bool:
        if self._gatherer is not None:
            batch_idx = self._gatherer.local_batch_idx
        return original(_PredictionLoop._store_data_for_prediction_writer)(self, batch_idx, dataloader_idx)

    def on_run_end(self) -> Optional[_PREDICT_OUTPUT]:
        gathered = None if self._gatherer is None else self._gatherer.finish()
        results = original(_PredictionLoop.on_run_end)(self)
        return results if self._gatherer is None else gathered
