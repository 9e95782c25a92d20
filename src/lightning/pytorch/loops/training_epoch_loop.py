from lightning.pytorch.loops import training_epoch_loop as upstream
from lightning_tpu.graft import Amend, original


class _TrainingEpochLoop(upstream._TrainingEpochLoop, metaclass=Amend):
    def _broadcast_sigterm_tensor(self) -> None:
        if not self.trainer.strategy._broadcasts_sigterm:
            return

        original(_TrainingEpochLoop._broadcast_sigterm_tensor)(self)
