from typing import Union

from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.utilities.xla.replicas import _refuse_norm_of_shards
from lightning.pytorch.plugins.precision import xla as upstream
from lightning_tpu.graft import Amend


class XLAPrecision(upstream.XLAPrecision, metaclass=Amend):
    @override
    def clip_grad_by_norm(self, optimizer: Optimizer, clip_val: Union[int, float]) -> None:
        _refuse_norm_of_shards(self.main_params(optimizer))
        super().clip_grad_by_norm(optimizer, clip_val)
