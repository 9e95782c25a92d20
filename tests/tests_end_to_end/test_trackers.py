"""The real libraries, offline and with their telemetry off."""

import json
import os
from pathlib import Path

import pytest

from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import MLFlowLogger, TensorBoardLogger, WandbLogger
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer

EXPECTED = [("test_loss", 3), ("train_loss", 0), ("train_loss", 1), ("train_loss", 2)]


def _tensorboard_points(logger):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert os.listdir(logger.root_dir) == ["version_0"]
    files = [EventAccumulator(str(path)).Reload() for path in Path(logger.log_dir).glob("events.*")]
    return [(tag, point.step) for file in files for tag in file.Tags()["scalars"] for point in file.Scalars(tag)]


def _wandb_points(logger):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    wandb.teardown()
    (path,) = Path("wandb").glob("offline-run-*/*.wandb")
    # A LevelDB log: a 7-byte file header, then records that each have a 7-byte header. This one fits the first block.
    data, points = path.read_bytes()[7:], []
    while data:
        size = int.from_bytes(data[4:6], "little")
        record, data = Record.FromString(data[7 : 7 + size]), data[7 + size :]
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        points += [(name, row["trainer/global_step"]) for name in row]
    return points


def _mlflow_points(logger):
    (run,) = logger.experiment.search_runs([logger.experiment_id])
    assert run.info.status == "FINISHED"
    history = logger.experiment.get_metric_history
    return [(name, point.step) for name in run.data.metrics for point in history(run.info.run_id, name)]


def _log_fit_and_test():
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true", HOME=os.getcwd())
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_ALLOW_FILE_STORE="true")
    readers = {
        TensorBoardLogger("board"): _tensorboard_points,
        WandbLogger(offline=True): _wandb_points,
        MLFlowLogger(tracking_uri=f"file:{os.getcwd()}/mlruns"): _mlflow_points,
    }
    model, trainer = Regression(), tpu_trainer(".", logger=list(readers), max_epochs=1, log_every_n_steps=1)
    trainer.fit(model, tpu_batches(3))
    trainer.test(model, tpu_batches(1), verbose=False)
    points = {type(logger).__name__: read(logger) for logger, read in readers.items()}
    found = {name: sorted(point for point in all_points if "loss" in point[0]) for name, all_points in points.items()}
    assert found == dict.fromkeys(found, EXPECTED)


@pytest.mark.stock("Unable to attach to run|hangs")
@pytest.mark.emulated("v3-8", permute_ranks=True)
def test_one_run_with_each_point_once_on_two_thread_hosts():
    _log_fit_and_test()


@pytest.mark.emulated("v4-8")
def test_one_run_with_each_point_once_on_one_thread_hosts():
    _log_fit_and_test()


class WithData(Regression):
    def train_dataloader(self):
        return tpu_batches(3)


@pytest.mark.emulated
def test_lightning_cli(monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py"])
    trainer_options = ["--trainer.accelerator=tpu", "--trainer.max_epochs=1", "--trainer.logger=CSVLogger"]
    strategy = ["--trainer.strategy=XLAStrategy", "--trainer.strategy.pad_eval=false"]
    cli = LightningCLI(WithData, args=["fit", *trainer_options, "--trainer.logger.save_dir=.", *strategy])
    assert cli.trainer.global_step == 3
    assert "pad_eval: false" in Path(cli.trainer.log_dir, "config.yaml").read_text()
