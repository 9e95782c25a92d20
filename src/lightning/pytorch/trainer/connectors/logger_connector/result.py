from typing import Any, Optional

import torch
from torch import Tensor
from typing_extensions import override

from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.pytorch.trainer.connectors.logger_connector import result as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _METRICS, _VALUE
from lightning_tpu.graft import Amend, original


class _ResultMetric(upstream._ResultMetric, metaclass=Amend):
    # The arguments with which `self.log` has last accepted this item
    _checked_call: Optional[dict[str, Any]] = None

    @override
    def to(self, *args: Any, **kwargs: Any) -> "_ResultMetric":
        # Every `self.log` comes here, and walking the attributes takes longer than all else that it does
        if self.is_tensor and args == (self.value.device,) and not kwargs:
            return self

        return original(_ResultMetric.to)(self, *args, **kwargs)


class _ResultCollection(upstream._ResultCollection, metaclass=Amend):
    _graph_control = _GraphControl()
    # In a step that only some ranks run, a value of the step is this rank's own
    _is_uneven_step = False
    # During a `log_dict`, the items whose step value is still this rank's own
    _unsynced: Optional[dict[str, _ResultMetric]] = None

    @torch.compiler.disable
    def update_metrics(self, key: str, value: _VALUE, batch_size: int) -> None:
        item, sync = self[key], self[key].meta.sync
        syncs_step = sync.should and not sync.rank_zero_only and item.is_tensor and item.meta.on_step
        stays_own = syncs_step and (self._is_uneven_step or self._unsynced is not None)
        if stays_own:
            sync.should = False
        try:
            with self._graph_control.deferring_collectives():  # on a lazy device, `sync_dist` joins the step's graph
                original(_ResultCollection.update_metrics)(self, key, value, batch_size)
        finally:
            if stays_own:
                sync.should = True
        if stays_own and self._unsynced is not None and not self._is_uneven_step:
            self._unsynced[key] = item

    def metrics(self, on_step: bool) -> _METRICS:
        with self._graph_control.deferring_collectives():
            values = [(item, self._get_cache(item, on_step)) for _, item in self.valid_items()]
        self._graph_control.start_collectives()  # from here on, one rank may read the values alone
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
                if item.meta.prog_bar:  # reading a lazy tensor waits for the device, so that is left until it is shown
                    shown: Any = (
                        value if self._graph_control.is_lazy(value) else upstream.convert_tensors_to_scalars(value)
                    )
                    found["pbar"][forked_name] = shown
        return found

    def _read_epoch_values(self, values: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """Monitors compare and print these, which on a lazy device would take a graph for each operation."""
        lazy = [item for item, value in values if self._graph_control.is_lazy(value) and not item.meta.enable_graph]
        for item, value in zip(lazy, self._graph_control.read([item._computed for item in lazy])):
            item._computed = value
        return [(item, item._computed if any(item is read for read in lazy) else value) for item, value in values]
