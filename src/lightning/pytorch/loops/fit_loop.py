from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops import fit_loop as upstream
from lightning.pytorch.loops.tallies import _warn_of_tallies
from lightning_tpu.graft import Amend, original


class _FitLoop(upstream._FitLoop, metaclass=Amend):
    _has_compared_tallies = False

    def on_advance_end(self) -> None:
        self.trainer.strategy._compare_replicas()
        if (ranks := _ranks_of(self.trainer.strategy)) is not None and not self._has_compared_tallies:
            self._has_compared_tallies = True
            _warn_of_tallies(self.trainer, ranks)
        original(_FitLoop.on_advance_end)(self)
