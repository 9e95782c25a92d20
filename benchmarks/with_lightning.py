"""The same scripts for Lightning with and without the fixes."""

import time
from typing import Any

import torch
from torch.utils.data import DataLoader

from benchmarks import workloads
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter, TQDMProgressBar
from lightning.pytorch.strategies import XLAStrategy

_QUIET = {"accelerator": "tpu", "logger": False, "enable_checkpointing": False, "enable_model_summary": False}


class _Module(LightningModule):
    def __init__(self, model: str = "mlp", metrics: int = 0, log_dict: bool = False) -> None:
        super().__init__()
        self.logs_dict = log_dict
        self.network, self.metrics, self.meter = workloads.network(model), metrics, workloads.Meter(model)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self.meter.step(batch_idx)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss, values = workloads.loss_and_metrics(self.network, batch[0], self.metrics)
        if self.logs_dict:
            self.log_dict({f"m{index}": value for index, value in enumerate(values)}, sync_dist=True, prog_bar=True)
        else:
            for index, value in enumerate(values):
                self.log(f"m{index}", value, sync_dist=True, prog_bar=True)
        return loss

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("loss", workloads.loss_and_metrics(self.network, batch, 0)[0])

    def predict_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.network(batch)[:, :10]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return workloads.optimizer(self)


def train(model: str, metrics: int, log_dict: bool = False, compiled: bool = False, **options: Any) -> None:
    trainer = Trainer(**_QUIET, max_epochs=1, limit_val_batches=0, callbacks=TQDMProgressBar(), **options)
    module = _Module(model, metrics, log_dict)
    trainer.fit(torch.compile(module) if compiled else module, DataLoader(*workloads.dataset(model)))


def train_sharded(model: str, metrics: int) -> None:
    rows, batch_size = workloads.dataset(model)
    trainer = Trainer(**_QUIET, strategy="xla_spmd", max_epochs=1, limit_val_batches=0, callbacks=TQDMProgressBar())
    trainer.fit(_Module(model, metrics), DataLoader(rows, workloads.RANKS * batch_size))


def empty_fit() -> None:
    module, loader = _Module(), DataLoader(*workloads.dataset("mlp"))
    start = time.perf_counter()
    Trainer(**_QUIET, max_steps=0, limit_val_batches=0, enable_progress_bar=False).fit(module, loader)
    workloads.report(seconds=time.perf_counter() - start)


def evaluate(batches: int) -> None:
    trainer = Trainer(**_QUIET, devices=1, enable_progress_bar=False)
    trainer.validate(_Module(), workloads.Rows(8 * batches).loader(8), verbose=False)
    compilations, seconds = workloads.counter("CompileTime")
    workloads.report(compilations=compilations, seconds=seconds)


class _Collector(_Module):
    """Logs, and appends to lists for a metric of the whole epoch. The sanity check compiles, and is not timed."""

    def __init__(self, reads_each: bool) -> None:
        super().__init__()
        self.reads_each = reads_each

    def on_validation_start(self) -> None:
        self.scores: list[torch.Tensor] = []
        self.labels: list[torch.Tensor] = []
        self.start, self.megabytes = time.perf_counter(), workloads.peak_megabytes()

    def validation_step(self, batch: torch.Tensor) -> None:
        outputs = self.network(batch)
        self.log("loss", (outputs - batch).square().mean())
        self.scores.append(outputs[:, 0])
        self.labels.append(batch[:, 0] > 0.5)

    def on_validation_epoch_end(self) -> None:
        scores, labels = (
            torch.cat([part.cpu() for part in parts] if self.reads_each else parts).cpu()
            for parts in (self.scores, self.labels)
        )
        self.log("margin", scores[labels].mean() - scores[~labels].mean())

    def on_validation_end(self) -> None:
        self.trainer.strategy.broadcast(True)  # waits for the slowest rank, as the next step would
        if self.trainer.is_global_zero and not self.trainer.sanity_checking:
            growth = workloads.peak_megabytes() - self.megabytes
            workloads.report(seconds=time.perf_counter() - self.start, **{"added MB": growth})


def collect(rows: int, reads_each: bool = True, **options: Any) -> None:
    # A rank's first step is another graph than its later ones, so each needs several steps of the sanity check
    once = {"max_steps": 1, "val_check_interval": 1, "num_sanity_val_steps": 4 * workloads.RANKS}
    trainer = Trainer(**_QUIET, **once, strategy=XLAStrategy(**options), enable_progress_bar=False)
    trainer.fit(_Collector(reads_each), DataLoader(*workloads.dataset("mlp")), workloads.Rows(rows).loader(100))


class _Writer(BasePredictionWriter):
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.start = time.perf_counter()

    def write_on_batch_end(self, trainer: Trainer, _: Any, prediction: Any, *rest: Any) -> None:
        _indices, _batch, batch_idx, _loader = rest
        torch.save(prediction.cpu(), f"{trainer.global_rank}-{batch_idx}.pt")

    def write_on_epoch_end(self, trainer: Trainer, _: Any, predictions: Any, batch_indices: Any) -> None:
        torch.save(predictions, f"{trainer.global_rank}.pt")

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.strategy.barrier()
        if trainer.is_global_zero:
            workloads.report(seconds=time.perf_counter() - self.start, megabytes=workloads.peak_megabytes())


def predict(rows: int, interval: str, **options: Any) -> None:
    trainer = Trainer(**_QUIET, callbacks=_Writer(interval, **options), enable_progress_bar=False)
    trainer.predict(_Module(), workloads.Rows(rows).loader(1000))
