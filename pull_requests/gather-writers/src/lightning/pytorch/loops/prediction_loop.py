from typing import Optional

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_gatherer import _PredictionGatherer
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    _gatherer: Optional[_PredictionGatherer] = None

    def setup_data(self) -> None:
        self._gatherer = _PredictionGatherer.create(self)
        original(_PredictionLoop.setup_data)(self)
