from typing import Any

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    def _gatherer_class(self) -> Any:
        launcher = self.trainer.strategy.launcher
        if isinstance(launcher, _Launcher) and (cls := launcher._gatherer_class()) is not None:
            return cls
        return original(_PredictionLoop._gatherer_class)(self)
