from collections.abc import Iterator
from typing import Any, Optional

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_sharding import _fill_progress_bar, _is_dealt
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    def _is_dealt(self, dataloader_idx: int) -> bool:
        loaders: Any = self._combined_loader
        return self._gatherer is not None and _is_dealt(loaders.flattened[dataloader_idx])

    def _predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Optional[Iterator]
    ) -> None:
        if dataloader_iter is None and self._is_dealt(dataloader_idx):  # hooks get the index that one device has
            batch_idx = batch_idx * self.trainer.world_size + self.trainer.global_rank
        original(_PredictionLoop._predict_step)(self, batch, batch_idx, dataloader_idx, dataloader_iter)
        if dataloader_iter is None and self._is_dealt(dataloader_idx):
            _fill_progress_bar(self.trainer, batch_idx, dataloader_idx)
