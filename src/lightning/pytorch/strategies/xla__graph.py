from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _graph_control = _XLAGraphControl()
