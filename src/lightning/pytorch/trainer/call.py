from typing import Any, Optional

import lightning.pytorch as pl
from lightning.pytorch.trainer import call as upstream
from lightning.pytorch.trainer.states import TrainerStatus
from lightning.pytorch.trainer.step_marks import _mark_steps
from lightning_tpu.graft import original


def _interrupt(trainer: "pl.Trainer", exception: BaseException) -> None:
    if getattr(trainer.strategy.launcher, "_ran_exception_hooks", False) is True:
        trainer.state.status = TrainerStatus.INTERRUPTED
        return

    original(upstream._interrupt)(trainer, exception)


def _call_callback_hooks(
    trainer: "pl.Trainer",
    hook_name: str,
    *args: Any,
    monitoring_callbacks: Optional[bool] = None,
    **kwargs: Any,
) -> None:
    _mark_steps(trainer.strategy._step_watch, hook_name, args)
    original(upstream._call_callback_hooks)(
        trainer, hook_name, *args, monitoring_callbacks=monitoring_callbacks, **kwargs
    )
