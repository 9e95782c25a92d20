from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.slowness.watch import _XLA_STEP_WATCH
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _step_watch = _XLA_STEP_WATCH
