from typing import Any

from typing_extensions import override

import lightning.pytorch as pl
from lightning.pytorch.callbacks.progress import tqdm_progress as upstream
from lightning.pytorch.callbacks.progress.single_draw import _drawing_once
from lightning.pytorch.utilities.types import STEP_OUTPUT
from lightning_tpu.graft import Amend, original


class TQDMProgressBar(upstream.TQDMProgressBar, metaclass=Amend):
    @override
    def on_train_batch_end(
        self, trainer: "pl.Trainer", pl_module: "pl.LightningModule", outputs: STEP_OUTPUT, batch: Any, batch_idx: int
    ) -> None:
        # The other ranks wait while rank 0 draws, so it draws the count together with the metrics and not before them
        draws_once = trainer.strategy._graph_control.runs_lazily is True and trainer.world_size > 1
        with _drawing_once(self._train_progress_bar, draws_once):
            original(TQDMProgressBar.on_train_batch_end)(self, trainer, pl_module, outputs, batch, batch_idx)
