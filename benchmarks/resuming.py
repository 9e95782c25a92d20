"""How long a run takes to start again, from early and from late in an epoch."""

import time
from typing import Any

import torch
from torch.utils.data import DataLoader

from benchmarks import workloads
from benchmarks.with_lightning import _QUIET, _Module
from lightning.pytorch import Trainer

_BATCH_SIZE, _STEPS = 8, 100_100


class _Resumed(_Module):
    start = None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.start is not None and self.trainer.is_global_zero:
            workloads.report(seconds=time.time() - self.start)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return workloads.loss_and_metrics(self.network, batch, 0)[0]


def _fit(module: _Resumed, steps: int, checkpoint: str | None) -> Trainer:
    rows = workloads.Rows(workloads.RANKS * _BATCH_SIZE * _STEPS)
    trainer = Trainer(**_QUIET, max_steps=steps, limit_val_batches=0, enable_progress_bar=False)
    trainer.fit(module, DataLoader(rows, _BATCH_SIZE, shuffle=True, collate_fn=torch.as_tensor), ckpt_path=checkpoint)
    return trainer


def resume(batch: int) -> None:
    """From the call of ``fit`` to the next batch. Training that far would take long, so a checkpoint is advanced."""
    _fit(_Resumed(), 1, None).save_checkpoint("saved.ckpt")
    checkpoint = torch.load("saved.ckpt", weights_only=True)
    saved = checkpoint["exact_resume"]
    for tracker in (saved["progress"]["batch"]["current"], saved["progress"]["batch"]["total"]):
        tracker.update(dict.fromkeys(tracker, batch))
    for rank in saved["ranks"]:
        rank["loaders"]["each"][0].update(taken=batch, step=batch)
    torch.save(checkpoint, "saved.ckpt")
    module = _Resumed()
    module.start = time.time()
    if _fit(module, 2, "saved.ckpt").fit_loop.batch_idx != batch:
        raise RuntimeError("The run has not gone on from that batch.")
