from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.replicas import _broadcast_all_but_shards, _has_shards, _renew_gathered_weights
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup(self, trainer: "pl.Trainer") -> None:
        _renew_gathered_weights(trainer.lightning_module)
        if self._sync_module_states and _has_shards(trainer.lightning_module):
            with _overriding(self, _sync_module_states=False):
                XLAStrategy.setup(self, trainer)
            _broadcast_all_but_shards(trainer.lightning_module)
            return
        original(XLAStrategy.setup)(self, trainer)
