import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Optional

import lightning.pytorch as pl
from lightning.fabric.utilities.rank_shares import _shares, _undo_shares
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops.resuming.log_files import _open_without_deleting
from lightning.pytorch.loops.resuming.preemption import _ending_like_a_signal
from lightning.pytorch.trainer import call as upstream
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning.pytorch.trainer.step_marks import _mark_steps
from lightning_tpu.graft import original


def _call_and_handle_interrupt(trainer: "pl.Trainer", trainer_fn: Callable, *args: Any, **kwargs: Any) -> Any:
    strategy = trainer.strategy
    for holder in (strategy.lightning_module, trainer.datamodule, *trainer.callbacks, *args) if _shares else ():
        _undo_shares(holder, trainer.num_devices)
    if strategy._resumes_exactly and trainer.state.fn == TrainerFn.FITTING:
        given = inspect.signature(trainer_fn).bind(*args, **kwargs).arguments
        if given.get("ckpt_path") or trainer.ckpt_path:
            _open_without_deleting(trainer)
    with strategy._own_world(), _ending_like_a_signal() if strategy._resumes_exactly else nullcontext():
        return original(upstream._call_and_handle_interrupt)(trainer, trainer_fn, *args, **kwargs)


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
    if _ranks_of(trainer.strategy) is not None:
        trainer._logger_connector._before_callbacks(hook_name, monitoring_callbacks)
    record = trainer.fit_loop._record if hook_name == "on_train_batch_end" else None
    with nullcontext() if record is None else record.holding_back(args):
        original(upstream._call_callback_hooks)(
            trainer, hook_name, *args, monitoring_callbacks=monitoring_callbacks, **kwargs
        )
