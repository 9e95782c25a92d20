from lightning.fabric.utilities.xla.slowness.watch import _XLA_STEP_WATCH
from lightning.pytorch.strategies import single_xla as upstream
from lightning_tpu.graft import Amend


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    _step_watch = _XLA_STEP_WATCH
