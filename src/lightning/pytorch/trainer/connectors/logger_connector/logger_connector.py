from typing import Any, Optional

from torch import Tensor

from lightning.fabric.utilities.xla.transfer import _read_together, _tensor_id
from lightning.pytorch.accelerators import XLAAccelerator
from lightning.pytorch.trainer.connectors.logger_connector import logger_connector as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _OUT_DICT, _PBAR_DICT
from lightning_tpu.graft import Amend, original


class _LoggerConnector(upstream._LoggerConnector, metaclass=Amend):
    # What was last read from the XLA device, by tensor id
    _read_values: Optional[dict[int, Tensor]] = None

    def log_metrics(self, metrics: _OUT_DICT, step: Optional[int] = None) -> None:
        if self.trainer.loggers:
            metrics = self._read_from_xla(metrics)
        original(_LoggerConnector.log_metrics)(self, metrics, step)

    def _read_from_xla(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Takes at most one transfer per step, which serves both the progress bar and the loggers."""
        wanted = {name: _tensor_id(value) for name, value in metrics.items() if getattr(value, "is_xla", None) is True}
        if not wanted:
            return metrics
        known = self._read_values or {}
        if not known.keys() >= set(wanted.values()):
            tensors = [metrics[name] for name in wanted]
            if self.trainer._results and self._first_loop_iter is not None and self.should_update_logs:
                tensors += [value for value in self.metrics["log"].values() if value.is_xla]
            distinct = {_tensor_id(tensor): tensor for tensor in tensors}
            known = self._read_values = dict(zip(distinct, _read_together(list(distinct.values()))))
        return {**metrics, **{name: known[key] for name, key in wanted.items()}}

    def epoch_end_reached(self) -> None:
        if isinstance(self.trainer.accelerator, XLAAccelerator):
            import torch_xla.core.xla_model as xm

            xm.mark_step()  # or each read of a value would compile and run the last batch again
        original(_LoggerConnector.epoch_end_reached)(self)

    @property
    def progress_bar_metrics(self) -> _PBAR_DICT:
        shown = original(_LoggerConnector.progress_bar_metrics.fget)(self)
        unread = {name: value for name, value in shown.items() if isinstance(value, Tensor)}
        shown.update(upstream.convert_tensors_to_scalars(self._read_from_xla(unread)))
        return shown
