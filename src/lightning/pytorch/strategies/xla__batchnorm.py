from typing_extensions import override

from lightning.fabric.utilities.xla.batchnorm import _sync_batch_norms
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def model_to_device(self) -> None:
        original(XLAStrategy.model_to_device)(self)
        if self._layer_sync is not None:
            _sync_batch_norms(self.model)
