import csv
import pickle
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.accelerators import XLAAccelerator

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
BARE = {**QUIET, "logger": False, "enable_checkpointing": False}


def world_size():
    return XLAAccelerator.auto_device_count()


def tpu_trainer(folder, **options):
    return Trainer(**{"accelerator": "tpu", "devices": "auto", "default_root_dir": folder, **BARE, **options})


def cpu_trainer(folder, **options):
    return tpu_trainer(folder, **{"accelerator": "cpu", "devices": 1, **options})


def points(rows):
    inputs = torch.randn(rows, 4, generator=torch.Generator().manual_seed(rows))
    return TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2.0], [3.0], [0.5]]))


def tpu_batches(steps, batch_size=2):
    """A loader that gives each rank ``steps`` batches."""
    return DataLoader(points(steps * batch_size * world_size()), batch_size)


def cpu_batches(steps, batch_size=2):
    """The global batches that all ranks together make of :func:`tpu_batches`."""
    return DataLoader(points(steps * batch_size * world_size()), batch_size * world_size())


class Regression(LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)
        torch.nn.init.constant_(self.layer.weight, 0.1)
        torch.nn.init.zeros_(self.layer.bias)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss, sync_dist=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss(batch), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return self.layer(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.5)


def global_rank():
    import torch_xla.runtime as xr

    return xr.global_ordinal()


def note(folder, name, value):
    """Records a value from the calling rank."""
    Path(folder, f"{name}-{global_rank()}").write_bytes(pickle.dumps(value))


def notes(folder, name):
    """What the ranks have recorded, by rank."""
    paths = {int(path.name.rpartition("-")[2]): path for path in Path(folder).glob(f"{name}-*")}
    return {rank: pickle.loads(paths[rank].read_bytes()) for rank in sorted(paths)}


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
