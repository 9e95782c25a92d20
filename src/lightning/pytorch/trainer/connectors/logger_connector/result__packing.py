from typing import Optional

import torch

from lightning.pytorch.trainer.connectors.logger_connector import result as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _VALUE, _ResultMetric
from lightning_tpu.graft import Amend, original


class _ResultCollection(upstream._ResultCollection, metaclass=Amend):
    # During a `log_dict`, the items whose step value is still this rank's own
    _unsynced: Optional[dict[str, _ResultMetric]] = None

    @torch.compiler.disable
    def update_metrics(self, key: str, value: _VALUE, batch_size: int) -> None:
        item = self[key]
        if self._unsynced is not None and item.is_tensor and item.meta.on_step and self._syncs_step(item):
            item.meta.sync.should = False
            try:
                self.update_metrics(key, value, batch_size)
            finally:
                item.meta.sync.should = True
            self._unsynced[key] = item
            return

        original(_ResultCollection.update_metrics)(self, key, value, batch_size)

    def _syncs_step(self, item: _ResultMetric) -> bool:
        is_uneven = getattr(self, "_is_uneven_step", False)  # without exact evaluation, no step is
        return item.meta.sync.should and not item.meta.sync.rank_zero_only and not is_uneven
