from typing import Union

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.replicas import (
    _broadcast_all_but_shards,
    _has_shards,
    _refuse_norm_of_shards,
    _renew_gathered_weights,
)
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_module(self, module: Module) -> Module:
        _renew_gathered_weights(module)
        if self._sync_module_states and _has_shards(module):
            _broadcast_all_but_shards(module)
            with _overriding(self, _sync_module_states=False):
                return XLAStrategy.setup_module(self, module)
        return original(XLAStrategy.setup_module)(self, module)

    @override
    def clip_gradients_norm(
        self,
        module: Module,
        optimizer: Optimizer,
        max_norm: Union[float, int],
        norm_type: Union[float, int] = 2.0,
        error_if_nonfinite: bool = True,
    ) -> Tensor:
        _refuse_norm_of_shards(self.precision.main_params(optimizer))
        return original(XLAStrategy.clip_gradients_norm)(
            self, module, optimizer, max_norm, norm_type, error_if_nonfinite
        )
