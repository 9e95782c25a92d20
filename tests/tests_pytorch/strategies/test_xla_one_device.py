"""A Trainer or Fabric with one device, inside a launch of the script's own."""

import json
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchmetrics import SumMetric

from lightning.fabric import Fabric
from tests_pytorch.helpers.one_device import Pulled
from tests_pytorch.helpers.xla import tpu_trainer, world_size


class Fold(Pulled):
    def __init__(self):
        super().__init__()
        self.total = SumMetric()

    def on_train_batch_start(self, batch, batch_idx):
        self.total.update(batch)
        self.log("total", self.total, on_step=False, on_epoch=True)


def _train_fold(index, folder):
    target = torch.tensor([index + 1.0])
    trainer = tpu_trainer(folder, devices=1, max_epochs=1)
    trainer.fit(module := Fold(), DataLoader(target))

    fabric, layer = Fabric(accelerator="tpu", devices=1), torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    layer, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=1))
    fabric.backward(-layer(fabric.to_device(target)).sum())
    optimizer.step()
    found = [module.weight.item() * 5, trainer.callback_metrics["total"].item(), layer.weight.item()]
    Path(folder, f"fold-{index}").write_text(json.dumps(found))


@pytest.mark.tpu("2x2", min_ranks=2)
def test_folds_on_the_cores_never_talk_to_each_other(tmp_path):
    import torch_xla

    torch_xla.launch(_train_fold, args=(tmp_path,), start_method="fork")
    folds = [json.loads((tmp_path / f"fold-{index}").read_text()) for index in range(world_size())]
    assert folds == [pytest.approx([index + 1] * 3) for index in range(world_size())]
