from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.board import _collectives_are_off
from lightning.fabric.utilities.xla.collectives import _lazy_collectives, _start_collectives
from lightning.fabric.utilities.xla.transfer import _read_together
from lightning.pytorch.trainer.connectors.logger_connector import result as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _METRICS, _VALUE
from lightning_tpu.graft import Amend, original


class _Sync(upstream._Sync, metaclass=Amend):
    @property
    def __call__(self) -> Any:
        if _collectives_are_off():  # in a step that only some ranks run, the step's value is this rank's own
            return self.no_op
        return original(_Sync.__call__.fget)(self)


class _ResultMetric(upstream._ResultMetric, metaclass=Amend):
    @override
    def to(self, *args: Any, **kwargs: Any) -> "_ResultMetric":
        # Every `self.log` comes here, and walking the attributes takes longer than all else that it does
        if self.is_tensor and self.value.is_xla and args == (self.value.device,) and not kwargs:
            return self

        return original(_ResultMetric.to)(self, *args, **kwargs)


class _ResultCollection(upstream._ResultCollection, metaclass=Amend):
    @torch.compiler.disable
    def update_metrics(self, key: str, value: _VALUE, batch_size: int) -> None:
        with _lazy_collectives():  # on XLA, `sync_dist` then joins the step's graph
            original(_ResultCollection.update_metrics)(self, key, value, batch_size)

    def metrics(self, on_step: bool) -> _METRICS:
        with _lazy_collectives():
            values = [(item, self._get_cache(item, on_step)) for _, item in self.valid_items()]
        _start_collectives()  # from here on, one rank may read the values alone
        if not on_step:
            values = self._read_epoch_values(values)

        found = _METRICS(callback={}, log={}, pbar={})
        for item, value in values:
            if isinstance(value, Tensor):
                name, forked_name = self._forked_name(item, on_step)
                if item.meta.logger:
                    found["log"][forked_name] = value
                if self.training or not on_step:
                    found["callback"].update({name: value, forked_name: value})
                if item.meta.prog_bar:  # reading an XLA tensor waits for the device, so that is left until it is shown
                    shown: Any = value if value.is_xla else upstream.convert_tensors_to_scalars(value)
                    found["pbar"][forked_name] = shown
        return found

    @staticmethod
    def _read_epoch_values(values: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """Monitors compare and print these, which on an XLA device would take a graph for each operation."""
        on_xla = [item for item, value in values if value is not None and value.is_xla and not item.meta.enable_graph]
        for item, value in zip(on_xla, _read_together([item._computed for item in on_xla])):
            item._computed = value
        return [(item, item._computed if any(item is read for read in on_xla) else value) for item, value in values]
