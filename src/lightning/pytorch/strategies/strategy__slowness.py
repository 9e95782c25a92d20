from lightning.fabric.utilities.step_watch import _StepWatch
from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    _step_watch = _StepWatch()
