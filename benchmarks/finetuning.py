"""The model and data of ``examples/finetune.py``, in the Trainer and in a loop by hand."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from tqdm import tqdm

from benchmarks import workloads
from benchmarks.by_hand import _show
from benchmarks.with_lightning import _QUIET
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback, TQDMProgressBar


def _example() -> ModuleType:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
    return importlib.import_module("finetune")


def _job(encoder: str, layers: int) -> tuple[Any, Any]:
    example = _example()
    labels, data = sorted(example.MESSAGES), example.Texts()
    data.encode(encoder, labels)
    return example.Classifier(encoder, layers, labels), data


def train(encoder: str, layers: int) -> None:
    meter = workloads.Meter("minilm")
    callbacks = [LambdaCallback(on_train_batch_start=lambda *arguments: meter.step(arguments[-1])), TQDMProgressBar()]
    module, data = _job(encoder, layers)
    Trainer(**_QUIET, max_steps=meter.steps, limit_val_batches=0, callbacks=callbacks).fit(module, data)


def train_by_hand(encoder: str, layers: int) -> None:
    _example()  # once, before the fork
    torch_xla.launch(_loop, (encoder, layers), start_method="fork")


def _loop(rank: int, encoder: str, layers: int) -> None:
    device, meter, (module, data) = torch_xla.device(), workloads.Meter("minilm"), _job(encoder, layers)
    optimizer = module.to(device).configure_optimizers()
    sampler = DistributedSampler(data.training, xr.world_size(), rank)
    bar = tqdm(MpDeviceLoader(DataLoader(data.training, data.batch_size, sampler=sampler), device), disable=rank != 0)
    for index, batch in zip(range(meter.steps), bar, strict=False):
        meter.step(index)
        optimizer.zero_grad()
        loss = cross_entropy(module(batch), batch["label"])
        loss.backward()
        shown = xm.all_reduce("sum", loss.detach().view(1), scale=1 / xr.world_size())
        xm.optimizer_step(optimizer, barrier=True)
        if rank == 0:
            _show(bar, shown)
    xm.wait_device_ops()
