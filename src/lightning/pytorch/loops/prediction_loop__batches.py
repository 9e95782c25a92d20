from typing import Any

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_batches import _BatchGatherer
from lightning_tpu.graft import Amend


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    def _gatherer_class(self) -> Any:
        return _BatchGatherer
