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
        with _drawing_once(self._train_progress_bar, trainer.strategy._draws_bar_once is True):
            original(TQDMProgressBar.on_train_batch_end)(self, trainer, pl_module, outputs, batch, batch_idx)
