from typing import Any, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.launchers.supervised.host_collectives import _broadcast_flag
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.two_ranks.siblings import _own_optimizers
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.strategies.launchers.supervised.launching import _has_state_to_save
from lightning.pytorch.strategies.launchers.supervised.stopping import _trainer_stops_here
from lightning.pytorch.strategies.strategy import TBroadcast
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if not self._launched:  # the main process must not start the XLA runtime, or no later stage can
            if _has_state_to_save(self._launcher, "XLA", filepath):
                self.checkpoint_io.save_checkpoint(checkpoint, filepath, storage_options=storage_options)
            return

        original(XLAStrategy.save_checkpoint)(self, checkpoint, filepath, storage_options)

    @override
    def setup_optimizers(self, trainer: "pl.Trainer") -> None:
        super().setup_optimizers(trainer)
        self.optimizers, self.lr_scheduler_configs = _own_optimizers(self.optimizers, self.lr_scheduler_configs)

    @override
    def teardown(self) -> None:
        # A worker keeps its rank for the hooks that follow, such as `on_fit_end`
        keeps_rank = self._launched and _context.progress is not None
        original(XLAStrategy.teardown)(self)
        self._launched = keeps_rank

    def _ranks_stop_here(self, trainer: "pl.Trainer") -> Optional[bool]:
        return _trainer_stops_here(trainer)

    @override
    def broadcast(self, obj: TBroadcast, src: int = 0) -> TBroadcast:
        # Time limits broadcast a decision on every step, which should cost no graph
        if self._launched and (flag := _broadcast_flag(obj, src)) is not None:
            return flag  # type: ignore[return-value]
        return original(XLAStrategy.broadcast)(self, obj, src)
