from collections.abc import Iterator
from typing import Any, Optional

from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_streams import _StreamGatherer
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    def _gatherer_class(self) -> Any:
        return _StreamGatherer

    def _predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Optional[Iterator]
    ) -> None:
        if self._gatherer is not None and dataloader_iter is None:
            self._gatherer.start_batch(batch, dataloader_idx)
        original(_PredictionLoop._predict_step)(self, batch, batch_idx, dataloader_idx, dataloader_iter)
