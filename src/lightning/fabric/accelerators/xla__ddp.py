from lightning.fabric.accelerators import xla as upstream
from lightning_tpu.graft import Amend


class XLAAccelerator(upstream.XLAAccelerator, metaclass=Amend):
    _replaces_ddp = True
