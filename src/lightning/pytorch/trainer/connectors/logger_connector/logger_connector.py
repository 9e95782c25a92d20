from typing import Any, Optional

from torch import Tensor

import lightning.pytorch as pl
from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.fabric.utilities.sharing.loader import _Way
from lightning.pytorch.trainer.connectors.logger_connector import logger_connector as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _OUT_DICT, _PBAR_DICT
from lightning.pytorch.trainer.connectors.logger_connector.shared_values import (
    _AFTER_STEP,
    _share_epoch_values,
    _share_step_values,
)
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_tpu.graft import Amend, original


def _has_plain_backward(module: Any) -> bool:
    """Whether none of the script's hooks runs between ``training_step`` and the end of the backward."""
    if not module.automatic_optimization or is_overridden("backward", module):
        return False
    owners = [(module, pl.LightningModule), *((callback, pl.Callback) for callback in module.trainer.callbacks)]
    hooks = ("on_before_zero_grad", "on_before_backward", "on_after_backward")
    return not any(is_overridden(hook, *owner) for hook in hooks for owner in owners)


class _LoggerConnector(upstream._LoggerConnector, metaclass=Amend):
    _graph_control = _GraphControl()
    # What was last read from a lazy device, by the tensors' identities
    _read_values: Optional[dict[int, Tensor]] = None
    _has_shared_early = False

    def log_metrics(self, metrics: _OUT_DICT, step: Optional[int] = None) -> None:
        if self.trainer.loggers:
            metrics = self._read_lazy(metrics)
        original(_LoggerConnector.log_metrics)(self, metrics, step)

    def _read_lazy(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Takes at most one transfer per step, which serves both the progress bar and the loggers."""
        control = self._graph_control
        wanted = {name: control.identify(value) for name, value in metrics.items() if control.is_lazy(value)}
        if not wanted:
            return metrics
        known = self._read_values or {}
        if not known.keys() >= set(wanted.values()):
            tensors = [metrics[name] for name in wanted]
            if self.trainer._results and self._first_loop_iter is not None and self.should_update_logs:
                tensors += [value for value in self.metrics["log"].values() if control.is_lazy(value)]
            distinct = {control.identify(tensor): tensor for tensor in tensors}
            known = self._read_values = dict(zip(distinct, control.read(list(distinct.values()))))
        return {**metrics, **{name: known[key] for name, key in wanted.items()}}

    def epoch_end_reached(self) -> None:
        self._graph_control.flush()  # or each read of a value would compile and run the last batch again
        original(_LoggerConnector.epoch_end_reached)(self)

    def reset_metrics(self) -> None:
        original(_LoggerConnector.reset_metrics)(self)
        self._graph_control = self.trainer.strategy._graph_control
        fit_loop = self.trainer.fit_loop
        for loop in (
            fit_loop.epoch_loop,
            fit_loop.epoch_loop.val_loop,
            self.trainer.validate_loop,
            self.trainer.test_loop,
        ):
            loop._results._graph_control = self._graph_control
            loop._results._shares_values = _ranks_of(self.trainer.strategy) is not None
            loop._results._unshared, loop._results._layouts = {}, {}

    def _share_after_step(self) -> None:
        """Waits for the end of the backward if it can. The ranks then meet there, and can compare its whole graph."""
        self._shares_after_backward = _has_plain_backward(self.trainer.lightning_module)
        if not self._shares_after_backward:
            self._share_within_step()

    def _share_after_backward(self) -> None:
        if vars(self).pop("_shares_after_backward", False):
            self._share_within_step()

    def _share_within_step(self, point: str = _AFTER_STEP) -> None:
        if not vars(self).pop("_has_shared_early", False):
            _share_step_values(self.trainer, point)

    def _share_early(self) -> None:
        """For a ``training_step`` that reads what it has just logged. Ranks that don't read catch up after it."""
        trainer, module = self.trainer, self.trainer.lightning_module
        results = trainer.fit_loop.epoch_loop._results
        if results._shares_values and getattr(module, "_current_fx_name", None) == "training_step":
            is_due = any(results[key].meta.fx == "training_step" for key in results._unshared)
            if is_due and not self._has_shared_early:
                _share_step_values(trainer, _AFTER_STEP)
                self._has_shared_early = True

    def _before_callbacks(self, hook_name: str, monitoring_callbacks: Optional[bool]) -> None:
        """Shares the values that Lightning's own callbacks are about to monitor."""
        trainer = self.trainer
        if hook_name == "on_train_epoch_end" and monitoring_callbacks is not None:
            _share_epoch_values(trainer._results, trainer)
        elif hook_name == "on_train_batch_end" and any(map(self._monitors_this_step, trainer.checkpoint_callbacks)):
            _share_step_values(trainer)

    def _monitors_this_step(self, callback: Any) -> bool:
        steps, interval = getattr(callback, "_every_n_train_steps", 0), getattr(callback, "_train_time_interval", None)
        is_due = interval is not None or (steps and self.trainer.global_step % steps == 0)
        return bool(is_due and callback.monitor is not None)

    def on_batch_end(self) -> None:
        trainer, loop = self.trainer, self.trainer.fit_loop.epoch_loop
        if trainer.training and trainer.fit_loop._record is not None:
            trainer.fit_loop._record.end_step()
        if trainer.training and loop._results._shares_values:
            accumulates = trainer.fit_loop._should_accumulate() and trainer.lightning_module.automatic_optimization
            is_written = trainer.loggers and not accumulates and (self.should_update_logs or trainer.fast_dev_run)
            configs = trainer.lr_scheduler_configs
            is_monitored = any(config.reduce_on_plateau and config.interval == "step" for config in configs)
            is_validated = trainer.val_check_batch and (loop.batch_idx + 1) % trainer.val_check_batch == 0
            if is_written or is_monitored or is_validated or loop._is_training_done:
                _share_step_values(trainer)
            loop._results._batches += 1
            loop._results._is_past_first_step = not loop._is_training_done
        original(_LoggerConnector.on_batch_end)(self)

    def on_epoch_end(self) -> None:
        _share_epoch_values(self.trainer._results, self.trainer)
        original(_LoggerConnector.on_epoch_end)(self)

    def update_eval_step_metrics(self, step: int) -> None:
        shared = self.trainer._evaluation_loop._shared
        if shared is not None and shared.way is not _Way.WHOLE:  # the rows of all ranks are written at the end
            return
        original(_LoggerConnector.update_eval_step_metrics)(self, step)

    @property
    def callback_metrics(self) -> _OUT_DICT:
        self._share_early()
        return original(_LoggerConnector.callback_metrics.fget)(self)

    @property
    def logged_metrics(self) -> _OUT_DICT:
        self._share_early()
        return original(_LoggerConnector.logged_metrics.fget)(self)

    @property
    def progress_bar_metrics(self) -> _PBAR_DICT:
        shown = original(_LoggerConnector.progress_bar_metrics.fget)(self)
        unread = {name: value for name, value in shown.items() if isinstance(value, Tensor)}
        shown.update(upstream.convert_tensors_to_scalars(self._read_lazy(unread)))
        return shown
