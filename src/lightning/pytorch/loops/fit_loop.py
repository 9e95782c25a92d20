from lightning.pytorch.loops import fit_loop as upstream
from lightning_tpu.graft import Amend, original


class _FitLoop(upstream._FitLoop, metaclass=Amend):
    def on_advance_end(self) -> None:
        self.trainer.strategy._compare_replicas()
        original(_FitLoop.on_advance_end)(self)
