from lightning.fabric.strategies import strategy as upstream
from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.step_watch import _StepWatch
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    _graph_control = _GraphControl()
    _step_watch = _StepWatch()
    # Whether `setup_optimizers` asks no more of an optimizer than `setup` does
    _takes_optimizers_any_time = False
