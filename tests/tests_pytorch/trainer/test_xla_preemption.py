import os
import signal
import time
from pathlib import Path

import pytest
import torch

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tests_pytorch.helpers.xla import (
    Regression,
    is_running,
    note,
    notes,
    read_rows,
    tpu_batches,
    tpu_trainer,
    world_size,
)


class Preempt(Callback):
    def __init__(self, hook, everyone):
        self.hook, self.everyone, self.main_pid, self.calls_here = hook, everyone, os.getpid(), 0

    def preempt(self, trainer, hook, batch_idx):
        if hook != self.hook or batch_idx != 4:
            return
        trainer.strategy.broadcast(True)  # or a fast rank may have finished its validation
        if trainer.global_rank == 1:
            note(trainer.default_root_dir, "time", time.monotonic())
            for pid in (self.main_pid, os.getpid(), os.getppid()) if self.everyone else (self.main_pid,):
                os.kill(pid, signal.SIGTERM)
        time.sleep(0.3)

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.preempt(trainer, "train", batch_idx)

    def on_validation_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.preempt(trainer, "validation", batch_idx)

    def on_exception(self, trainer, pl_module, exception):
        assert os.getpid() != self.main_pid
        note(trainer.default_root_dir, "stopped", (trainer.global_step, os.getpid()))


@pytest.mark.stock("ended with status -15")
@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize(
    ("hook", "everyone", "step"), [("train", False, 5), ("train", True, 5), ("validation", False, 10)]
)
def test_sigterm_saves_the_step_and_resumes(hook, everyone, step, tmp_path):
    def build(*callbacks):
        callbacks = [*callbacks, OnExceptionCheckpoint(tmp_path)]
        options = {"max_steps": 20, "log_every_n_steps": 1, "enable_checkpointing": True}
        return tpu_trainer(tmp_path, callbacks=callbacks, logger=CSVLogger(tmp_path), **options)

    trainer = build(Preempt(hook, everyone))
    with pytest.raises(SIGTERMException):
        trainer.fit(Regression(), tpu_batches(10), tpu_batches(200))
    assert time.monotonic() - notes(tmp_path, "time")[1] < 10
    stopped = notes(tmp_path, "stopped").values()
    assert [at for at, _ in stopped] == [step] * world_size()
    assert not any(is_running(pid) for _, pid in stopped)
    assert (trainer.global_step, trainer.interrupted) == (step, True)
    assert torch.load(tmp_path / "on_exception.ckpt", weights_only=True)["global_step"] == step
    assert len(read_rows(Path(trainer.logger.log_dir, "metrics.csv"))) == step

    resumed = build()
    resumed.fit(Regression(), tpu_batches(10), tpu_batches(1), ckpt_path=tmp_path / "on_exception.ckpt")
    rows = read_rows(Path(resumed.logger.log_dir, "metrics.csv"))
    assert (resumed.global_step, sum(bool(row["train_loss"]) for row in rows)) == (20, 20 - step)


class InterruptAtStep(Callback):
    def __init__(self):
        self.main_pid = os.getpid()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.global_step == 2 and trainer.is_global_zero:
            os.kill(self.main_pid, signal.SIGINT)


@pytest.mark.stock("hangs")
@pytest.mark.tpu
def test_ctrl_c_keeps_what_was_trained(tmp_path):
    model, trainer = Regression(), tpu_trainer(tmp_path, max_epochs=-1, callbacks=InterruptAtStep())
    with pytest.raises(SystemExit):
        trainer.fit(model, tpu_batches(4))
    assert trainer.global_step >= 2
    assert model.layer.bias != 0
