from typing import Any

import torch
from typing_extensions import override

import lightning.pytorch as pl
from lightning.pytorch.callbacks import weight_averaging as upstream
from lightning.pytorch.utilities.parameter_tying import find_shared_parameters, set_shared_parameters
from lightning.pytorch.utilities.types import STEP_OUTPUT
from lightning_tpu.graft import Amend, original


class WeightAveraging(upstream.WeightAveraging, metaclass=Amend):
    @override
    def setup(self, trainer: "pl.Trainer", pl_module: "pl.LightningModule", stage: str) -> None:
        original(WeightAveraging.setup)(self, trainer, pl_module, stage)
        if stage != "fit" or (average := self._average_model) is None:
            return
        if pl_module.device.type in ("xla", "tpu"):
            # The move to a TPU unties weights, and the two models' parameters would no longer pair up
            set_shared_parameters(average.module, find_shared_parameters(pl_module))
        if trainer.strategy._graph_control.is_lazy(average.n_averaged):
            average.n_averaged = torch.tensor(0, device="cpu")  # each update branches on it

    @override
    def on_train_batch_end(
        self, trainer: "pl.Trainer", pl_module: "pl.LightningModule", outputs: STEP_OUTPUT, batch: Any, batch_idx: int
    ) -> None:
        trainer.strategy._graph_control.start_collectives()  # or a look at a logged value would run the update
        latest = self._latest_update_step
        original(WeightAveraging.on_train_batch_end)(self, trainer, pl_module, outputs, batch, batch_idx)
        if self._latest_update_step != latest and not trainer.is_last_batch:
            trainer.strategy._graph_control.continue_with_next_batch()
