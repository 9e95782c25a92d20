import lightning.pytorch as pl
from lightning.pytorch.trainer import call as upstream
from lightning.pytorch.trainer.states import TrainerStatus
from lightning_tpu.graft import original


def _interrupt(trainer: "pl.Trainer", exception: BaseException) -> None:
    if getattr(trainer.strategy.launcher, "_ran_exception_hooks", False) is True:
        trainer.state.status = TrainerStatus.INTERRUPTED
        return

    original(upstream._interrupt)(trainer, exception)
