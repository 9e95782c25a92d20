import sys

import pytest
import torch

from lightning.pytorch import LightningModule
from lightning.pytorch.cli import LightningCLI
from tests_pytorch.helpers.xla import BARE, note, notes, tpu_trainer


class Slope(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(256))

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def on_train_end(self):
        note(self.trainer.default_root_dir, "weight", self.weight.item())


def _trained(folder):
    return set(notes(folder, "weight").values())


class HoldsOptimizer(Slope):
    def __init__(self):
        super().__init__()
        self.weight.register_hook(_doubled)
        self.optimizer = torch.optim.SGD(self.parameters(), 0.5)

    def configure_optimizers(self):
        return self.optimizer


def _doubled(gradient):
    return 2 * gradient


@pytest.mark.stock("untrained|hangs")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_optimizer_built_before_fit_trains(devices, tmp_path):
    tpu_trainer(tmp_path, devices=devices, max_steps=4).fit(HoldsOptimizer())
    assert _trained(tmp_path) == {-4}, "untrained"


@pytest.mark.stock("untrained|No `configure_optimizers")
@pytest.mark.tpu
@pytest.mark.parametrize("devices", [1, "auto"])
def test_optimizer_of_the_command_line_trains(devices, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py"])
    options = {"accelerator": "tpu", "devices": devices, "max_steps": 4, "default_root_dir": str(tmp_path), **BARE}
    arguments = ["fit", "--optimizer=SGD", "--optimizer.lr=1", "--lr_scheduler=ConstantLR", "--lr_scheduler.factor=0.5"]
    cli = LightningCLI(Slope, trainer_defaults=options, save_config_callback=None, args=arguments)
    assert _trained(tmp_path) == {cli.model.weight.item()} == {-2}, "untrained"


class UsesGlobalOptimizer(Slope):
    def configure_optimizers(self):
        return sys.modules[__name__].OPTIMIZER


@pytest.mark.stock("untrained|hangs")
@pytest.mark.tpu
@pytest.mark.parametrize("shared_memory", [False, True])
def test_optimizer_in_a_global_variable_trains(shared_memory, tmp_path, monkeypatch):
    model = UsesGlobalOptimizer().share_memory() if shared_memory else UsesGlobalOptimizer()
    monkeypatch.setattr(f"{__name__}.OPTIMIZER", torch.optim.SGD(model.parameters(), 1, momentum=0.5), raising=False)
    tpu_trainer(tmp_path, max_steps=3).fit(model)
    assert _trained(tmp_path) == {model.weight.item()} == {-4.25}, "untrained"
