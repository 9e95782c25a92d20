from typing import Any, Optional

from torch import Tensor

from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.pytorch.trainer.connectors.logger_connector import logger_connector as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _OUT_DICT, _PBAR_DICT
from lightning_tpu.graft import Amend, original


class _LoggerConnector(upstream._LoggerConnector, metaclass=Amend):
    _graph_control = _GraphControl()
    # What was last read from a lazy device, by the tensors' identities
    _read_values: Optional[dict[int, Tensor]] = None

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

    @property
    def progress_bar_metrics(self) -> _PBAR_DICT:
        shown = original(_LoggerConnector.progress_bar_metrics.fget)(self)
        unread = {name: value for name, value in shown.items() if isinstance(value, Tensor)}
        shown.update(upstream.convert_tensors_to_scalars(self._read_lazy(unread)))
        return shown
