from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies import xla_fsdp as upstream
from lightning.fabric.utilities.xla.dtype import _is_true_half
from lightning_tpu.graft import Amend, original


class XLAFSDPStrategy(upstream.XLAFSDPStrategy, metaclass=Amend):
    @override
    def setup_module(self, module: Module) -> Module:
        if _is_true_half(self.precision.precision):  # FSDP takes only float32, and casts what it has gathered
            module.float()
        return original(XLAFSDPStrategy.setup_module)(self, module)
