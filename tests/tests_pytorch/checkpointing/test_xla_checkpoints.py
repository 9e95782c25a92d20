import os

import pytest
import torch

from lightning.pytorch.callbacks import ModelCheckpoint
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


@pytest.mark.stock("every file was kept|hangs|mismatched")
@pytest.mark.tpu(permute_ranks=True)
@pytest.mark.parametrize("prefix", ["", "file://"])
def test_top_k_and_resuming(prefix, tmp_path):
    def fit(epochs, **options):
        checkpoint = ModelCheckpoint(filename="{epoch}-{own}", monitor="val_loss", save_last=True)
        trainer = tpu_trainer(f"{prefix}{tmp_path}", max_epochs=epochs, enable_checkpointing=True, callbacks=checkpoint)
        trainer.fit(LogsOwnRank(), tpu_batches(2), tpu_batches(1), **options)
        return checkpoint

    first, folder = fit(3), tmp_path / "checkpoints"
    assert sorted(os.listdir(folder)) == ["epoch=2-own=0.0.ckpt", "last.ckpt"], "every file was kept"
    fit(4, ckpt_path=first.last_model_path)
    assert torch.load(folder / "last.ckpt", weights_only=True)["global_step"] == 8


class LogsOwnRank(Regression):
    """So that only rank 0 knows the names of the files that it has saved."""

    def on_validation_epoch_end(self):
        self.log("own", float(self.global_rank), rank_zero_only=True)
