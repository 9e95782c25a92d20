from typing import Optional

from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loops import prediction_loop as upstream
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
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

    def setup_data(self) -> None:
        writers = [callback for callback in self.trainer.callbacks if isinstance(callback, BasePredictionWriter)]
        gathers = self.trainer.strategy._gathers_predictions or any(writer._gathers_predictions for writer in writers)
        if self._requested_return is None and writers and gathers and self.trainer.world_size > 1:
            self._return_predictions = False  # who has a writer may have more predictions than one rank can hold
        original(_PredictionLoop.setup_data)(self)
