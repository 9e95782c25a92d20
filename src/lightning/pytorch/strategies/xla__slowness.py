from lightning.fabric.utilities.xla.slowness.watch import _XLA_STEP_WATCH
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    _step_watch = _XLA_STEP_WATCH
