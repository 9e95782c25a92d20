from typing_extensions import override

import lightning.pytorch as pl
from lightning.pytorch.callbacks import weight_averaging as upstream
from lightning.pytorch.utilities.parameter_tying import find_shared_parameters, set_shared_parameters
from lightning_tpu.graft import Amend, original


class WeightAveraging(upstream.WeightAveraging, metaclass=Amend):
    @override
    def setup(self, trainer: "pl.Trainer", pl_module: "pl.LightningModule", stage: str) -> None:
        original(WeightAveraging.setup)(self, trainer, pl_module, stage)
        if stage == "fit" and self._average_model is not None and pl_module.device.type in ("xla", "tpu"):
            # The move to a TPU unties weights, and the two models' parameters would no longer pair up
            set_shared_parameters(self._average_model.module, find_shared_parameters(pl_module))
