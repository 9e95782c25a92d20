import pickle
from pathlib import Path

import pytest
import torch

from lightning.fabric import Fabric
from lightning.pytorch.plugins import AsyncCheckpointIO, CheckpointIO, TorchCheckpointIO
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


class Pickling(CheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(pickle.dumps(checkpoint))

    def load_checkpoint(self, path, map_location=None, weights_only=None):
        return pickle.loads(Path(path).read_bytes())

    def remove_checkpoint(self, path):
        Path(path).unlink()


class Subclass(TorchCheckpointIO):
    pass


@pytest.mark.stock("can only work with the `XLACheckpointIO`|device='xla.*is_cpu|hangs")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize(
    ("make", "devices"),
    [(Subclass, 1), (Pickling, "auto"), (AsyncCheckpointIO, "auto"), (lambda: AsyncCheckpointIO(Pickling()), 1)],
    ids=["subclass", "own", "async", "async-own"],
)
def test_plugin_saves_from_the_cpu(make, devices, tmp_path):
    plugin = make()
    trainer = tpu_trainer(tmp_path, devices=devices, plugins=plugin, max_steps=2, enable_checkpointing=True)
    trainer.fit(Regression(), tpu_batches(2))
    assert trainer.strategy.checkpoint_io is plugin
    (path,) = tmp_path.glob("checkpoints/*")
    weight = plugin.load_checkpoint(path)["state_dict"]["layer.weight"]
    assert weight.is_cpu
    assert not torch.allclose(weight, Regression().layer.weight)


def _save(fabric, path):
    fabric.save(path, {"weight": torch.ones(1).to(fabric.device)})


@pytest.mark.stock("can only work with the `XLACheckpointIO`")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_plugin_of_a_fabric_saves_from_the_cpu(devices, tmp_path):
    Fabric(accelerator="tpu", devices=devices, plugins=Pickling()).launch(_save, tmp_path / "a.ckpt")
    assert Pickling().load_checkpoint(tmp_path / "a.ckpt")["weight"].is_cpu
