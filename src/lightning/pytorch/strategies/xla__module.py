from typing_extensions import override

from lightning.fabric.utilities.parameters import _keep_parameters
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def model_to_device(self) -> None:
        with _keep_parameters(self.model):
            original(XLAStrategy.model_to_device)(self)

    @override
    def teardown(self) -> None:
        with _keep_parameters(self.lightning_module):
            original(XLAStrategy.teardown)(self)
