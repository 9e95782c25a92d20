import time

import pytest
import torch

from lightning.fabric import Fabric
from lightning.pytorch.plugins import AsyncCheckpointIO, TorchCheckpointIO
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


class Slow(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        time.sleep(1)
        if "full" in str(path):
            raise OSError("the disk is full")
        super().save_checkpoint(checkpoint, path)


class SavesLast(Regression):
    def on_fit_end(self):
        self.trainer.save_checkpoint(f"{self.trainer.default_root_dir}/last.ckpt")


@pytest.mark.stock("No such file|already initialized")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_writes_before_and_at_the_end_of_a_stage(tmp_path):
    trainer, model = tpu_trainer(tmp_path, plugins=AsyncCheckpointIO(Slow()), max_steps=1), SavesLast()
    trainer.strategy.connect(model)
    trainer.save_checkpoint(tmp_path / "first.ckpt")
    trainer.fit(model, tpu_batches(1))
    assert [torch.load(tmp_path / f"{name}.ckpt")["global_step"] for name in ("first", "last")] == [0, 1]


def _save(fabric, folder):
    for name in ("a", "full"):
        fabric.save(folder / f"{name}.ckpt", {"weight": torch.ones(1).to(fabric.device)})


@pytest.mark.stock("can only work with the `XLACheckpointIO`")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_launch_waits_for_the_writes_and_raises_their_error(tmp_path):
    with pytest.raises(OSError, match="the disk is full"):
        Fabric(accelerator="tpu", plugins=AsyncCheckpointIO(Slow())).launch(_save, tmp_path)
    assert torch.load(tmp_path / "a.ckpt")["weight"].tolist() == [1]
