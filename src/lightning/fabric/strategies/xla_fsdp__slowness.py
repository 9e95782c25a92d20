from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.utilities.xla.slowness.watch import _XLA_STEP_WATCH
from lightning_tpu.graft import Amend


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    _step_watch = _XLA_STEP_WATCH
