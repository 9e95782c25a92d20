from typing import Optional

import lightning.pytorch as pl
from lightning.pytorch.strategies.launchers import launcher as upstream
from lightning_tpu.graft import Amend


class _Launcher(upstream._Launcher, metaclass=Amend):
    # Whether the workers of the last launch have run the `on_exception` hooks
    _ran_exception_hooks = False

    def _ranks_stop_here(self, trainer: "pl.Trainer") -> Optional[bool]:
        """Whether all ranks agree to stop for a signal at this point, or ``None`` to leave it to each process."""
        return None

    def _stop_signal(self) -> int:
        """The signal for which the ranks stop, if the launcher knows it."""
        return 0

    def _gatherer_class(self) -> Optional[type]:
        """The launcher's own gatherer of predictions, which may use its connections between the ranks."""
        return None
