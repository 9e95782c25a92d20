"""Short runs of the three reports, the mended operators and unlike ranks, for ``lightning-tpu doctor --check``."""

import csv
import functools
import inspect
import logging
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from lightning.fabric.accelerators import XLAAccelerator
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning_tpu.backend import XLA, installed_backend
from lightning_tpu.isolation import run_in_fork
from lightning_tpu.operator_check import differences

_TIME_LIMIT = 300  # seconds for each check
_QUESTION_LIMIT = 90


class _Line(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return (self.slope - 1).square() + 0 * batch.sum()

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val_loss", self.training_step(batch))

    def predict_step(self, batch: torch.Tensor) -> torch.Tensor:
        return batch + 1

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.25)


class _Unlike(_Line):
    """Each rank's step has other shapes, and rank 0 does more before and after the gradients are averaged."""

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss = super().training_step(batch.repeat(1 + self.global_rank % 2))
        if self.trainer.is_global_zero and self.training:
            self.log("loss", loss, rank_zero_only=True)
        return loss

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self.trainer.is_global_zero and self.global_step % 2 and self.slope.grad is not None:
            self.log("gradient", self.slope.grad.abs(), rank_zero_only=True)


class _OneFile(BasePredictionWriter):
    def write_on_epoch_end(self, trainer: Trainer, pl_module: Any, predictions: Any, batch_indices: Any) -> None:
        torch.save(predictions, "predictions.pt")


def _trainer(**options: Any) -> Trainer:
    return Trainer(accelerator="tpu", enable_progress_bar=False, enable_model_summary=False, **options)


def _rows(count: int) -> DataLoader:
    return DataLoader(torch.arange(float(count)), batch_size=4)  # type: ignore[arg-type]


def _logs() -> str | None:
    logger = CSVLogger(".")
    path = os.path.join(logger.log_dir, "metrics.csv")
    _trainer(logger=logger, max_epochs=3).fit(_Line(), _rows(64), _rows(32))
    with open(path) as file:
        count = sum(bool(row["val_loss"]) for row in csv.DictReader(file))
    return None if count == 3 else f"metrics.csv has {count} validation rows, not 3."


def _launch() -> str | None:
    model, logger, checkpoint = _Line(), CSVLogger("."), ModelCheckpoint(monitor="val_loss")
    vars(logger)["lock"] = threading.Lock()
    trainer = _trainer(logger=logger, callbacks=[checkpoint], precision="bf16-mixed", max_steps=4, max_epochs=-1)
    trainer.fit(model, _rows(4 * trainer.world_size), _rows(32))
    if not os.path.exists(checkpoint.best_model_path):
        return f"There is no checkpoint at {checkpoint.best_model_path!r}."
    return None if abs(model.slope.item() - 15 / 16) < 0.01 else f"The weight is {model.slope.item()}, not 15/16."


def _predictions() -> str | None:
    _trainer(logger=False, callbacks=[_OneFile("epoch")]).predict(_Line(), _rows(101))
    saved = torch.cat(torch.load("predictions.pt")).tolist()
    return None if saved == list(range(1, 102)) else f"{len(saved)} of 101 predictions were saved, or out of order."


def _operators() -> str | None:
    device = Fabric(accelerator="tpu", devices=1).device
    return "\n".join(differences(device)) or None


def _unlike_ranks() -> str | None:
    model, trainer = _Unlike(), _trainer(logger=False, enable_checkpointing=False, max_steps=4, max_epochs=-1)
    trainer.fit(model, _rows(8 * trainer.num_devices), _rows(1))  # only one rank has a batch to validate
    return None if abs(model.slope.item() - 15 / 16) < 0.01 else f"The weight is {model.slope.item()}, not 15/16."


def _different_graphs() -> str | None:
    """Goes round our fix, to learn whether a chip needs it."""

    def add_up(fabric: Fabric) -> bool:
        import torch_xla.core.xla_model as xm

        number = torch.ones(8 + fabric.global_rank % 2).to(fabric.device).mean(0, keepdim=True)
        total = inspect.unwrap(xm.all_reduce)("sum", number)
        xm.mark_step()
        return abs(total.item() - fabric.world_size) < 0.01

    return None if Fabric(accelerator="tpu").launch(add_up) else "The sum is wrong."


_CHECKS = {
    "metrics.csv is written once (Lightning #19035)": _logs,
    "an unpicklable job launches and trains (#18131)": _launch,
    "all predictions are saved in order (#11417)": _predictions,
    "the mended operators give the CPU's results": _operators,
    "ranks whose steps differ train and validate": _unlike_ranks,
}


def run_checks() -> tuple[list[tuple[str, ...]], list[str]]:
    """Returns a table's rows, and the details of each failure."""
    rows: list[tuple[str, ...]] = []
    details = []
    for name, check in _CHECKS.items():
        problem, seconds = _run(check, _TIME_LIMIT)
        rows.append((name, "FAILED" if problem else "passed", seconds))
        details += [f"{name}:\n{problem}"] if problem else []
    # Last, since it may halt a chip. TorchTPU keeps collectives apart by itself.
    if installed_backend() == XLA and XLAAccelerator.auto_device_count() > 1:
        problem, seconds = _run(_different_graphs, _QUESTION_LIMIT)
        rows.append(("question: does a collective run in different graphs?", "no" if problem else "yes", seconds))
    return rows, details


def _run(check: Callable[[], str | None], time_limit: float) -> tuple[str | None, str]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        problem = run_in_fork(functools.partial(_quietly, check, folder), time_limit)
    return problem, f"{time.monotonic() - start:.0f}"


def _quietly(check: Callable[[], str | None], folder: str) -> str | None:
    os.chdir(folder)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    return check()
