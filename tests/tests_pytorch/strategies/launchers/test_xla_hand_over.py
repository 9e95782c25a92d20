"""The XLA launcher around a Trainer on the CPU, so that these need no TPU."""

import sys
import threading

import pytest
from torch.utils.data import DataLoader

from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.strategies.launchers import _XLALauncher
from tests_pytorch.helpers.cpu_runtime import use_cpu_runtime
from tests_pytorch.helpers.xla import Regression, cpu_trainer, points, read_rows

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="the launcher forks")


class Launched(SingleDeviceStrategy):
    num_processes = 2

    def _configure_launcher(self):
        self._launcher = _XLALauncher(self)


class WithData(Regression):
    def train_dataloader(self):
        return DataLoader(points(2))

    test_dataloader = train_dataloader


def _trainer(folder, monkeypatch, devices=1, **options):
    use_cpu_runtime(monkeypatch, devices)
    return cpu_trainer(folder, strategy=Launched(), max_epochs=1, inference_mode=False, **options)


@pytest.mark.stock("untrained")
@needs_fork
def test_copy_that_was_trained_comes_back(tmp_path, monkeypatch):
    model = WithData()
    _trainer(tmp_path, monkeypatch, devices=2).fit(model)
    assert model.layer.bias != 0, "untrained"


@pytest.mark.stock("another folder")
@needs_fork
def test_stages_share_one_csv_file(tmp_path, monkeypatch):
    logger = CSVLogger(tmp_path)
    trainer = _trainer(tmp_path, monkeypatch, logger=logger, log_every_n_steps=1)
    trainer.fit(WithData())
    trainer.test(WithData(), verbose=False)
    assert logger.version == 0, "another folder"
    assert [bool(row["train_loss"]) for row in read_rows(f"{logger.log_dir}/metrics.csv")] == [True, True, False]


@pytest.mark.stock("cannot pickle")
@needs_fork
def test_job_reaches_the_worker_unpickled(tmp_path, monkeypatch):
    model = WithData()
    model.lock = threading.Lock()
    _trainer(tmp_path, monkeypatch).fit(model)
    assert model.layer.bias != 0
