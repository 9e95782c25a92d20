from typing import Any, Optional

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_gatherer import _PredictionGatherer
from lightning.pytorch.utilities.types import _PREDICT_OUTPUT
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    _gatherer: Optional[_PredictionGatherer] = None

    @property
    def skip(self) -> bool:
        if self._gatherer is not None:  # a rank without batches still joins the others' collectives
            return not self.trainer.strategy.reduce_boolean_decision(any(self.max_batches), all=False)
        return original(_PredictionLoop.skip.fget)(self)

    def _gatherer_class(self) -> Any:
        return _PredictionGatherer

    def setup_data(self) -> None:
        self._gatherer = self._gatherer_class().create(self)
        original(_PredictionLoop.setup_data)(self)

    def reset(self) -> None:
        original(_PredictionLoop.reset)(self)
        if self._gatherer is not None:
            self._gatherer.start()

    def on_run_end(self) -> Optional[_PREDICT_OUTPUT]:
        gathered = None if self._gatherer is None else self._gatherer.finish()
        results = original(_PredictionLoop.on_run_end)(self)
        return results if self._gatherer is None else gathered
