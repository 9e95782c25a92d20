from unittest import mock

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch.core import module
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from tests_pytorch.helpers.xla import Regression, cpu_trainer, points, tpu_trainer


class LogsInManyWays(Regression):
    def __init__(self):
        super().__init__()
        self.seen = []

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        changing = loss.detach().clone()
        self.log("by rows", changing, on_epoch=True)
        changing.zero_()
        self.log("by index", loss, on_epoch=True, batch_size=batch_idx + 2)
        self.log("largest", loss.bfloat16().round(), on_step=False, on_epoch=True, reduce_fx="max")
        if batch_idx == 3:
            with pytest.raises(MisconfigurationException, match="twice in `training_step` with different arguments"):
                self.log("by rows", loss, on_epoch=True, prog_bar=True)
            with pytest.raises(ValueError, match="must have a single element"):
                self.log("by rows", batch[0], on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx):
        self.log("each", self.loss(batch))
        self.log(f"named {dataloader_idx}", self.loss(batch), add_dataloader_idx=False)

    def on_train_epoch_end(self):
        self.seen.append({name: value.item() for name, value in self.trainer.callback_metrics.items()})


@pytest.mark.stock(r"checked \d+ calls")
@pytest.mark.tpu("2x1")
def test_a_repeated_call_is_not_checked_again(tmp_path):
    validator, checks, seen = module._FxValidator, [], []
    for trainer in (tpu_trainer(tmp_path, devices=1, max_epochs=2), cpu_trainer(tmp_path, max_epochs=2)):
        model, loaders = LogsInManyWays(), [DataLoader(points(rows), 2) for rows in (9, 5, 8)]
        with mock.patch.object(module, "_FxValidator", wraps=validator) as spy:
            trainer.fit(model, loaders[0], loaders[1:])
        checks.append(len(spy.method_calls))
        seen.append(model.seen)
    assert checks[0] < checks[1] / 2, f"checked {checks[0]} calls of {checks[1]}"
    torch.testing.assert_close(*seen, rtol=1e-4, atol=1e-5)
