from lightning.fabric.accelerators import accelerator as upstream
from lightning_tpu.graft import Amend


class Accelerator(upstream.Accelerator, metaclass=Amend):
    # Whether the accelerator has a strategy of its own that does what DDP does
    _replaces_ddp = False
