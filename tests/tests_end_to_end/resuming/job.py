"""The command that a trial runs, and runs again."""

import copy
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric, MeanSquaredError

from lightning.pytorch import Callback, LightningModule, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger
from tests_end_to_end.resuming.loaders import LOADERS, UNSIZED, Rows
from tests_pytorch.helpers.xla import tpu_trainer

EPOCHS = 3


class Case(NamedTuple):
    topology: str = "2x1"
    strategy: str = "auto"
    devices: object = "auto"
    loader: str = "shuffled"
    accumulation: int = 1
    validation: object = 1.0  # `val_check_interval`
    schedule: str = "one cycle"
    saving: str = "default"
    version: object = None  # of the logger
    in_bucket: bool = False
    fault: str = "SIGTERM"
    hook: str = "on_train_batch_end"
    call: int = 5


class Student(LightningModule):
    def __init__(self, case):
        super().__init__()
        self.case = case
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Linear(8, 1))
        self.teacher = copy.deepcopy(self.layers[0]).requires_grad_(False)
        self.error, self.val_error = MeanSquaredError(), MeanMetric()

    def on_train_epoch_start(self):
        self.pull, self.counts = 0.1 * (1 + self.current_epoch), []

    def training_step(self, batch):
        inputs, targets, numbers = batch if torch.is_tensor(batch[0]) else map(torch.cat, zip(*batch))
        with open(f"rows-{self.current_epoch}", "a") as file:
            file.write("".join(f"{number} " for number in numbers.tolist()))
        outputs = self.layers(inputs + 0.01 * torch.randn(inputs.shape, device="cpu").to(inputs))
        loss = (outputs - targets).square().mean() + self.pull * (outputs - self.teacher(inputs)).square().mean()
        self.error.update(outputs.detach(), targets)
        self.counts.append(len(inputs))
        self.log("loss", loss, on_step=True, on_epoch=True, batch_size=len(inputs))
        self.log("error", self.error, on_step=False, on_epoch=True)
        return loss

    def on_train_batch_end(self, *_):
        with torch.no_grad():
            self.teacher.weight.lerp_(self.layers[0].weight, 0.25)

    def on_train_epoch_end(self):
        self.log("steps", float(len(self.counts)))

    def validation_step(self, batch):
        self.val_error.update((self.layers(batch[0]) - batch[1]).square().mean())
        self.log("val_loss", self.val_error)

    def train_dataloader(self):
        return LOADERS[self.case.loader](self.trainer)

    def val_dataloader(self):
        workers = {"num_workers": 1, "persistent_workers": True} if self.case.loader == "persistent" else {}
        return DataLoader(Rows(16), 2, **workers)

    def configure_optimizers(self):
        optimizer, schedulers = torch.optim.Adam(self.layers.parameters(), 0.02), torch.optim.lr_scheduler
        if self.case.schedule == "plateau":
            scheduler = schedulers.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
            return [optimizer], [{"scheduler": scheduler, "monitor": "val_loss"}]
        steps = 100 if self.case.loader in UNSIZED else self.trainer.estimated_stepping_batches + 5
        return [optimizer], [{"scheduler": schedulers.OneCycleLR(optimizer, 0.05, steps), "interval": "step"}]


class Interrupt(Callback):
    """Acts once in a folder, so the same command then runs through."""

    def __init__(self, case):
        self.case, self.calls, self.main_pid = case, 0, os.getpid()
        self.is_armed = Path("armed").exists()
        setattr(self, case.hook, self.act)

    def act(self, trainer, *_, **__):
        self.calls += not trainer.sanity_checking
        if not self.is_armed or self.calls != self.case.call:
            return
        if self.case.fault == "max_time":
            next(each for each in trainer.callbacks if isinstance(each, Timer))._duration = 0
        elif self.case.fault == "SIGKILL":
            os.kill(self.main_pid, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        elif trainer.is_global_zero:
            os.kill(self.main_pid, signal.SIGTERM)
            time.sleep(0.15)


SAVING = {
    "default": lambda: [],
    "steps": lambda: [ModelCheckpoint(every_n_train_steps=2)],
    "last": lambda: [ModelCheckpoint(every_n_train_steps=3, save_last=True)],
    "best": lambda: [ModelCheckpoint(monitor="val_loss", save_last="link"), EarlyStopping("val_loss", patience=99)],
}


def run(case, root):
    """Returns the weights."""
    seed_everything(0, verbose=False)
    model = Student(case)
    trainer = tpu_trainer(
        root,
        devices=case.devices,
        strategy=case.strategy,
        logger=CSVLogger(root, version=case.version),
        callbacks=[Interrupt(case), *SAVING[case.saving]()],
        enable_checkpointing=True,
        max_epochs=EPOCHS,
        max_time={"days": 1} if case.fault == "max_time" else None,
        accumulate_grad_batches=case.accumulation,
        val_check_interval=case.validation,
        num_sanity_val_steps=1,
        reload_dataloaders_every_n_epochs=case.loader == "reloaded",
        log_every_n_steps=1,
    )
    trainer.fit(model, ckpt_path="last")
    return model.state_dict()
