from typing import Any, Optional

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.strategies.xla_spmd import _Sharding
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.checkpoint_plugins import _saving_from_host
from lightning.pytorch.strategies import single_xla as upstream
from lightning.pytorch.strategies.launchers.supervised.launching import _has_state_to_save
from lightning.pytorch.strategies.launchers.supervised.stopping import _trainer_stops_here
from lightning.pytorch.strategies.launchers.xla_spmd import _SPMDLauncher
from lightning_tpu.graft import Amend


class SingleDeviceXLAStrategy(upstream.SingleDeviceXLAStrategy, metaclass=Amend):
    @override
    def _configure_launcher(self) -> None:
        if isinstance(self, _Sharding):
            self._launcher = _SPMDLauncher(self)

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Optional[Any] = None
    ) -> None:
        if _context.launch is not None or _has_state_to_save(self._launcher, "XLA", filepath):
            with _saving_from_host(self):
                super().save_checkpoint(checkpoint, filepath, storage_options)

    def _ranks_stop_here(self, trainer: "pl.Trainer") -> Optional[bool]:
        return _trainer_stops_here(trainer)
