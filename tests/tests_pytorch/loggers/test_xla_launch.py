import os
import queue
import signal
import threading
from pathlib import Path

import pytest

from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from tests_pytorch.helpers.xla import (
    Regression,
    cpu_batches,
    cpu_trainer,
    note,
    notes,
    read_rows,
    tpu_batches,
    tpu_trainer,
)


class NoteLogDir(Callback):
    def on_train_start(self, trainer, pl_module):
        note(trainer.default_root_dir, "log_dir", trainer.logger.log_dir)


def _three_stages(trainer, batches):
    model = Regression()
    trainer.fit(model, batches(2), batches(1))
    trainer.test(model, batches(1), verbose=False)
    trainer.validate(model, batches(1), verbose=False)


@pytest.mark.stock("version_|No such file")
@pytest.mark.tpu(permute_ranks=True)
@pytest.mark.parametrize("prefix", ["", "file://"])
def test_stages_add_to_one_file(prefix, tmp_path):
    options = {"max_epochs": 2, "log_every_n_steps": 1}
    logger = CSVLogger(f"{prefix}{tmp_path}", "tpu")
    _three_stages(tpu_trainer(tmp_path, logger=logger, callbacks=NoteLogDir(), **options), tpu_batches)
    assert os.listdir(tmp_path / "tpu") == ["version_0"], os.listdir(tmp_path / "tpu")
    assert {logger.log_dir, *notes(tmp_path, "log_dir").values()} == {f"{prefix}{tmp_path}/tpu/version_0"}

    _three_stages(cpu_trainer(tmp_path, logger=CSVLogger(tmp_path, "cpu"), **options), cpu_batches)
    ours, expected = (
        [{key: float(value) for key, value in row.items() if value} for row in read_rows(path)]
        for path in (tmp_path / name / "version_0" / "metrics.csv" for name in ("tpu", "cpu"))
    )
    assert ours == [pytest.approx(row, rel=1e-2) for row in expected]


class FailAtStepFive(Callback):
    def __init__(self, kill):
        self.kill = kill

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx == 5:
            trainer.strategy.barrier()
            if trainer.global_rank == (0 if self.kill else trainer.world_size - 1):
                if self.kill:
                    os.kill(os.getpid(), signal.SIGKILL)
                raise RuntimeError("step five")


@pytest.mark.stock("hangs|process pool")
@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize("kill", [False, True])
def test_rows_survive_a_failure_and_the_next_stage(kill, tmp_path):
    logger = CSVLogger(tmp_path)
    trainer = tpu_trainer(tmp_path, logger=logger, callbacks=FailAtStepFive(kill), max_epochs=1, log_every_n_steps=1)
    with pytest.raises(RuntimeError, match="SIGKILL" if kill else "step five"):
        trainer.fit(Regression(), tpu_batches(8))
    trainer.test(Regression(), tpu_batches(1), verbose=False)
    rows = read_rows(Path(logger.log_dir, "metrics.csv"))
    assert [row["step"] for row in rows if row["train_loss"]] == list("01234")
    assert rows[-1]["test_loss"]


class FileLogger(Logger):
    """Written for one device, so without ``rank_zero_only``."""

    name = version = "plain"

    def __init__(self, path):
        self.path, self.steps = path, []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        self.steps.append(step)
        with open(self.path, "a") as file:
            file.write(f"{step}\n")


@pytest.mark.stock("every rank logged")
@pytest.mark.tpu
def test_any_logger_runs_on_one_rank_and_keeps_its_state(tmp_path):
    logger = FileLogger(tmp_path / "steps")
    steps = logger.steps
    tpu_trainer(tmp_path, logger=logger, max_epochs=1, log_every_n_steps=1).fit(Regression(), tpu_batches(3))
    assert logger.path.read_text().split() == ["0", "1", "2"], "every rank logged"
    assert steps == [0, 1, 2]


class Uploader:
    def __init__(self):
        self.label, self.waiting, self.uploaded = "run", queue.Queue(), []
        self.thread = threading.Thread(target=self.upload, daemon=True)
        self.thread.start()

    def track(self, item):
        self.waiting.put(item)

    def upload(self):
        while True:
            self.uploaded.append(self.waiting.get())
            self.waiting.task_done()


class UploadingLogger(Logger):
    name = version = "uploading"

    def __init__(self):
        self._uploader = Uploader()

    @property
    def experiment(self):
        return self._uploader

    def log_hyperparams(self, params):
        self.experiment.track(dict(params))

    def log_metrics(self, metrics, step=None):
        self.experiment.track(step)

    def finalize(self, status):
        self.experiment.waiting.join()


class TrackDirectly(Regression):
    def on_train_end(self):
        if self.trainer.is_global_zero:
            self.logger.experiment.track(self.logger.experiment.label)


@pytest.mark.stock("pickle|hangs")
@pytest.mark.tpu
def test_logger_with_a_running_thread_loses_nothing(tmp_path):
    logger = UploadingLogger()
    tpu_trainer(tmp_path, logger=logger, max_epochs=1, log_every_n_steps=1).fit(TrackDirectly(), tpu_batches(3))
    assert logger.experiment.uploaded == [{"lr": 0.05}, 0, 1, 2, "run"]


class ClosingLogger(UploadingLogger):
    """Like Aim's, it lets go of its threads in ``finalize``, and its library can't be used in a fork from then on."""

    def __init__(self):
        super().__init__()
        self.pids = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        self.pids.append(os.getpid())

    def finalize(self, status):
        self._uploader = None


@pytest.mark.stock("pickle|hangs")
@pytest.mark.tpu
def test_logger_that_has_had_a_thread_stays_in_the_main_process(tmp_path):
    logger = ClosingLogger()
    trainer = tpu_trainer(tmp_path, logger=logger, max_epochs=1, log_every_n_steps=1)
    trainer.fit(Regression(), tpu_batches(1))
    trainer.test(Regression(), tpu_batches(1), verbose=False)
    assert logger.pids == [os.getpid()] * 2


@pytest.mark.tpu
def test_tensorboard_opened_before_the_launch(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = TensorBoardLogger(tmp_path)
    logger.log_metrics({"before": 1}, 0)
    trainer = tpu_trainer(tmp_path, logger=logger, max_epochs=1, log_every_n_steps=1)
    trainer.fit(Regression(), tpu_batches(15))
    trainer.test(Regression(), tpu_batches(1), verbose=False)
    logger.log_metrics({"after": 1}, 0)
    logger.finalize("success")
    events = [EventAccumulator(str(path)).Reload() for path in Path(logger.log_dir).glob("events.*")]
    points = [(tag, point.step) for file in events for tag in file.Tags()["scalars"] for point in file.Scalars(tag)]
    expected = [("after", 0), ("before", 0), ("test_loss", 15), *(("train_loss", step) for step in range(15))]
    assert sorted(point for point in points if point[0] not in ("epoch", "hp_metric")) == expected
