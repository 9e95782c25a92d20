from torch.nn import Module
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.parameters import _keep_parameters
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def module_to_device(self, module: Module) -> None:
        with _keep_parameters(module):
            original(XLAStrategy.module_to_device)(self, module)
