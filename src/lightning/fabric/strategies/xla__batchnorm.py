from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.batchnorm import _sync_batch_norms
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def module_to_device(self, module: Module) -> None:
        original(XLAStrategy.module_to_device)(self, module)
        _sync_batch_norms(module)
