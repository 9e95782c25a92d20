"""The models, data and meter that all programs share."""

import json
import os
import resource
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpu.backend import XLA, installed_backend

RANKS = 2
_SHAPES = {"mlp": (32, 64), "transformer": (8, 64, 256)}
# model: (steps to warm up, steps to measure)
_STEPS = {"mlp": (10, 100), "transformer": (4, 20), "minilm": (4, 6)}


def network(model: str) -> nn.Module:
    torch.manual_seed(0)
    if model == "mlp":
        return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))
    layer = nn.TransformerEncoderLayer(256, nhead=4, dim_feedforward=1024, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, num_layers=2)


def dataset(model: str) -> tuple[TensorDataset, int]:
    """The rows of all ranks, and the batch size."""
    batch_size, *shape = _SHAPES[model]
    return TensorDataset(torch.randn(RANKS * batch_size * Meter(model).steps, *shape)), batch_size


def optimizer(module: nn.Module, foreach: bool | None = None) -> torch.optim.Optimizer:
    return torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9, foreach=foreach)


def loss_and_metrics(module: nn.Module, inputs: torch.Tensor, count: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
    loss = (module(inputs) - inputs).square().mean()
    return loss, [loss.detach() * (index + 2) for index in range(count)]


class Rows(torch.utils.data.Dataset):
    """Made on demand, so that memory shows what predicting holds."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitems__(self, indices: list[int]) -> torch.Tensor:
        return torch.tensor(indices, dtype=torch.float32).unsqueeze(1).repeat(1, 64) / self._count

    def loader(self, batch_size: int) -> DataLoader:
        return DataLoader(self, batch_size, collate_fn=torch.as_tensor)


def counter(name: str) -> tuple[int, float]:
    """How often torch_xla has done something in this process, and the seconds that took."""
    import torch_xla.debug.metrics as counters

    count, nanoseconds, _ = counters.metric_data(name) or (0, 0, ())
    return count, nanoseconds / 1e9


def report(**figures: float) -> None:
    with Path("figures").open("a") as file:
        print(json.dumps(figures), file=file)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


class Meter:
    """Measures rank 0's steady state. Call :meth:`step` before each training step."""

    def __init__(self, model: str) -> None:
        self._first, self._steps = _STEPS[model]
        self.steps = self._first + self._steps + 1  # that the program must run
        self._start: dict[str, float] = {}

    def step(self, index: int) -> None:
        if index not in (self._first, self._first + self._steps):
            return
        if now := _xla_counts() if installed_backend() == XLA else _torchtpu_counts():
            now = {"ms": 1000 * time.perf_counter(), **now}
            if self._start:
                report(**{name: (now[name] - before) / self._steps for name, before in self._start.items()})
            self._start = now


def _xla_counts() -> dict[str, float]:
    """Waits for the device. On other ranks than 0 there are none."""
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    if xr.global_ordinal() != 0:
        return {}
    xm.wait_device_ops()
    graphs = "ExecuteReplicatedTime" if xr.is_spmd() else "ExecuteTime"
    names = {"graphs": graphs, "reads": "TransferFromDeviceTime", "compilations": "CompileTime"}
    return {figure: counter(name)[0] for figure, name in names.items()}


def _torchtpu_counts() -> dict[str, float]:
    if os.environ["RANK"] != "0":
        return {}
    torch.accelerator.synchronize()
    return {"programs": torch.tpu._get_cache_requests(), "compilations": torch.tpu._get_cache_misses()}
