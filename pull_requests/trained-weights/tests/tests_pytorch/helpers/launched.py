"""The XLA launcher around a Trainer on the CPU, so that its tests need no TPU."""

import sys

import pytest
from torch.utils.data import DataLoader

from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.strategies.launchers import _XLALauncher
from tests_pytorch.helpers.cpu_runtime import use_cpu_runtime
from tests_pytorch.helpers.xla import Regression, cpu_trainer, points

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="the launcher forks")


class Launched(SingleDeviceStrategy):
    num_processes = 2

    def _configure_launcher(self):
        self._launcher = _XLALauncher(self)


class WithData(Regression):
    def train_dataloader(self):
        return DataLoader(points(2))

    test_dataloader = train_dataloader


def launched_trainer(folder, monkeypatch, devices=1, **options):
    use_cpu_runtime(monkeypatch, devices)
    return cpu_trainer(folder, strategy=Launched(), max_epochs=1, inference_mode=False, **options)
