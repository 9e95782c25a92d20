"""What resuming does beyond the trials of ``tests_end_to_end/test_resuming.py``."""

import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tests_pytorch.helpers.xla import Regression, cpu_trainer, points, read_rows, tpu_batches, tpu_trainer, world_size


def _note(name, numbers):
    with open(name, "a") as file:
        file.write("".join(f"{number} " for number in numbers))


def _take(name):
    numbers = list(map(int, Path(name).read_text().split()))
    os.remove(name)
    return numbers


class Numbered(Dataset):
    def __init__(self, steps):
        self.rows = points(2 * steps * world_size())

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        _note("loaded", [number])
        return *self.rows[number], number


class Noting(Regression):
    def training_step(self, batch, batch_idx):
        _note("trained", batch[2].tolist())
        self.log("count", 1.0 * len(batch[2]), on_step=False, on_epoch=True, reduce_fx="sum")
        return super().training_step([torch.nn.functional.dropout(batch[0], 0.2), batch[1]], batch_idx)


class Preempt(Callback):
    def __init__(self, hook="on_train_batch_start", batch=2):
        self.batch, self.main_pid = batch, os.getpid()
        setattr(self, hook, self.preempt)

    def preempt(self, trainer, pl_module, batch, batch_idx):
        if batch_idx == self.batch and trainer.is_global_zero:
            os.kill(self.main_pid, signal.SIGTERM)
            time.sleep(0.3)


def _fit(folder, model, *loaders, ckpt_path="last", **options):
    seed_everything(0, verbose=False)
    options = {"max_epochs": 1, "enable_checkpointing": True, "logger": CSVLogger(folder), **options}
    trainer = tpu_trainer(folder, **options)
    trainer.fit(model, *loaders, ckpt_path=ckpt_path)
    return trainer


def _preempt(folder, model, *loaders, callbacks=(), **options):
    with pytest.raises(SIGTERMException) as stop:
        _fit(folder, model, *loaders, callbacks=[*callbacks] or [Preempt()], **options)
    assert stop.value.code == 128 + signal.SIGTERM


@pytest.mark.tpu("2x1", min_ranks=2)
def test_one_device_loads_and_trains_only_the_rows_that_are_left(tmp_path):
    rows = Numbered(8)
    _preempt(tmp_path, Noting(), DataLoader(rows, 2, shuffle=True))
    before, _ = _take("trained"), _take("loaded")
    trainer = _fit(tmp_path, Noting(), DataLoader(rows, 2, shuffle=True, num_workers=2), devices=1)
    after = _take("trained")
    assert sorted(before + after) == list(range(len(rows)))
    assert sorted(_take("loaded")) == sorted(after)
    assert trainer.callback_metrics["count"] == len(rows)


@pytest.mark.tpu("2x1")
def test_last_takes_no_other_experiment(tmp_path):
    _preempt(tmp_path, Regression(), tpu_batches(6))
    others = [(Regression(lr=0.01), tpu_batches(6), {}), (Regression(), tpu_batches(7), {})]
    for model, loader, options in [*others, (Regression(), tpu_batches(6), {"logger": CSVLogger(tmp_path, version=7)})]:
        assert _fit(tmp_path, model, loader, max_steps=0, **options).ckpt_path is None
    logger = CSVLogger(tmp_path)
    assert logger.log_dir.endswith("version_8")
    trainer = _fit(tmp_path, Regression(), tpu_batches(6), logger=logger)
    assert Path(trainer.ckpt_path).parent == Path(trainer.checkpoint_callback.best_model_path).parent
    assert "version_0" in trainer.ckpt_path


@pytest.mark.tpu("2x1")
def test_a_checkpoint_from_after_a_step_limit_goes_on_within_its_epoch(tmp_path):
    def fit(steps, **options):
        options = {"max_epochs": 2, "max_steps": steps, "enable_checkpointing": False, "ckpt_path": None, **options}
        return _fit(tmp_path, Noting(), DataLoader(Numbered(4), 2, shuffle=True), **options)

    whole = fit(7).lightning_module.state_dict()
    fit(2).save_checkpoint("cut.ckpt")
    torch.testing.assert_close(fit(7, ckpt_path="cut.ckpt").lightning_module.state_dict(), whole, rtol=0, atol=0)


@pytest.mark.tpu("2x1")
def test_checkpoints_of_earlier_releases_resume_and_ours_resume_on_a_cpu(tmp_path):
    from torchdata.stateful_dataloader import StatefulDataLoader

    class AsksForSteps(Noting):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches
            return super().configure_optimizers()

    rows, saver = Numbered(4), ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=6)
    _fit(tmp_path, AsksForSteps(), StatefulDataLoader(rows, 2), max_epochs=2, callbacks=saver, ckpt_path=None)
    checkpoint = torch.load(saver.best_model_path, weights_only=True)
    del checkpoint["exact_resume"]
    torch.save(checkpoint, "earlier.ckpt")
    _take("trained")
    _fit(tmp_path, AsksForSteps(), StatefulDataLoader(rows, 2), max_epochs=2, ckpt_path="earlier.ckpt")
    assert sorted(_take("trained")) == list(range(len(rows) // 2, len(rows)))

    trainer = cpu_trainer(tmp_path, max_steps=7)
    trainer.fit(Noting(), StatefulDataLoader(rows, 2), ckpt_path=saver.best_model_path)
    assert trainer.global_step == 7


class SelfResuming(Sampler):
    def __init__(self, count, first=0):
        self.count, self.first = count, first

    def __len__(self):
        return self.count

    def __iter__(self):
        return iter(range(self.first, self.count))


@pytest.mark.tpu("2x1")
def test_a_sampler_that_resumes_by_itself_is_not_skipped_again(tmp_path):
    rows = Numbered(8)
    _preempt(tmp_path, Noting(), DataLoader(rows, 2, sampler=SelfResuming(len(rows))))
    before = _take("trained")
    _fit(tmp_path, Noting(), DataLoader(rows, 2, sampler=SelfResuming(len(rows), first=len(before))))
    assert sorted(before + _take("trained")) == list(range(len(rows)))


class Halved(Regression):
    def on_validation_start(self):
        self.layer.weight.data *= 0.5

    def on_validation_end(self):
        self.layer.weight.data *= 2


@pytest.mark.tpu("2x1")
def test_a_validation_that_swaps_weights_runs_to_its_end(tmp_path):
    whole, resumed, options = Halved(), Halved(), {"val_check_interval": 2, "limit_val_batches": 6 * world_size()}
    options["callbacks"] = [ModelCheckpoint(tmp_path / "cut", save_top_k=0)]
    _fit(tmp_path, whole, tpu_batches(4), tpu_batches(6), ckpt_path=None, **options)
    preempt = [Preempt("on_validation_batch_start", 0), *options["callbacks"]]
    _preempt(tmp_path, Halved(), tpu_batches(4), tpu_batches(6), **{**options, "callbacks": preempt})
    _fit(tmp_path, resumed, tpu_batches(4), tpu_batches(6), **options)
    assert torch.equal(resumed.layer.weight, whole.layer.weight)


class Manual(Regression):
    def __init__(self, dies=False):
        super().__init__()
        self.automatic_optimization, self.dies = False, dies
        self.hparams.clear()

    def training_step(self, batch, batch_idx):
        if self.dies and batch_idx == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        self.manual_backward(loss := self.loss(batch))
        self.log("train_loss", loss)
        if batch_idx % 2:
            self.optimizers().step()
            self.optimizers().zero_grad()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


@pytest.mark.tpu("2x1")
def test_a_kill_keeps_manual_gradients_and_repeats_no_row_in_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def fit(folder, model):
        loggers = [TensorBoardLogger(folder), CSVLogger(folder, "tables", version=0)]
        _fit(folder, model, tpu_batches(6), tpu_batches(1), logger=loggers, val_check_interval=3, log_every_n_steps=1)
        return model.layer.weight

    for _ in range(2):
        with pytest.raises(RuntimeError, match="SIGKILL"):
            fit(tmp_path / "cut", Manual(dies=True))
    assert torch.equal(fit(tmp_path / "cut", Manual()), fit(tmp_path / "whole", Manual()))
    versions = sorted(tmp_path.glob("cut/lightning_logs/version_*"))
    readers = [EventAccumulator(str(version)).Reload() for version in versions]
    events = [reader.Scalars("train_loss") for reader in readers if "train_loss" in reader.Tags()["scalars"]]
    assert [event.step for its in events for event in its] == list(range(6))
    assert read_rows(tmp_path / "cut/tables/version_0/metrics.csv") == read_rows(
        tmp_path / "whole/tables/version_0/metrics.csv"
    )


class ShutDown(Preempt):
    def preempt(self, trainer, pl_module, batch, batch_idx):
        for worker in multiprocessing.active_children() if batch_idx == self.batch else ():
            subprocess.run(["sh", "-c", f"kill -TERM {worker.pid}"], check=True)
        super().preempt(trainer, pl_module, batch, batch_idx)


@pytest.mark.tpu("2x1")
def test_sigterm_to_the_loaders_workers_too_still_saves(tmp_path):
    options = {"devices": 1, "enable_progress_bar": True}
    loader = DataLoader(Numbered(8), 2, shuffle=True, num_workers=1)
    _preempt(tmp_path, Noting(), loader, callbacks=[ShutDown()], **options)
    _fit(tmp_path, Noting(), loader, **options)
    assert sorted(_take("trained")) == list(range(len(loader.dataset)))


class Reading(Regression):
    def on_train_start(self):
        type(self).batches = iter(DataLoader(points(8), num_workers=1))  # it lives until the process ends
        next(self.batches)


@pytest.mark.tpu("2x1")
def test_a_rank_that_ends_does_not_wait_for_a_loaders_workers(tmp_path, caplog):
    _fit(tmp_path, Reading(), tpu_batches(2))
    assert "still running" not in caplog.text
