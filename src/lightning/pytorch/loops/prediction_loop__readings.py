from typing import Any

from lightning.pytorch.loops import prediction_loop as upstream
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    def _gatherer_class(self) -> Any:
        if callable(choose := getattr(type(self.trainer.strategy), "_gatherer_class", None)):
            return choose(self.trainer.strategy)
        return original(_PredictionLoop._gatherer_class)(self)
