import ctypes
import logging
import multiprocessing
import os
import threading
import time

import pytest
from torch.utils.data import DataLoader, IterableDataset

from lightning.pytorch import Callback
from tests_pytorch.helpers.xla import Regression, global_rank, note, notes, points, tpu_batches, tpu_trainer

LIMIT = "6" if os.environ.get("PJRT_DEVICE") == "CPU" else "90"  # longer than a TPU takes to start


def _stall_report(folder, monkeypatch, callback):
    monkeypatch.setenv("PL_XLA_STALL_TIMEOUT", LIMIT)
    with pytest.raises(TimeoutError, match="No (XLA|TorchTPU) rank has made progress") as raised:
        tpu_trainer(folder, max_epochs=1, callbacks=callback).fit(Regression(), tpu_batches(4))
    return str(raised.value).split("\n\n")[1:]


class BlockInNativeCode(Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx == 2:
            trainer.strategy.barrier("before the block")
            if trainer.global_rank == 1:
                ctypes.PyDLL(None).pthread_join(ctypes.c_ulong(threading.main_thread().ident), None)  # holds the GIL


@pytest.mark.stock("hangs")
@pytest.mark.tpu("3x1", min_ranks=2)
def test_report_names_a_rank_that_is_blocked_in_native_code(tmp_path, monkeypatch):
    *few, many = _stall_report(tmp_path, monkeypatch, BlockInNativeCode())
    odd = next(section for section in few if section.startswith("Rank 1:"))
    assert "step 2, hook on_train_batch_start, last collective barrier('before the block')" in odd
    assert f'File "{__file__}"' in odd
    assert many.startswith("Ranks ")


class TakeLock(Callback):
    lock = threading.Lock()

    def on_train_start(self, trainer, pl_module):
        with self.lock:
            pass


@pytest.mark.stock("hangs")
@pytest.mark.tpu(min_ranks=2)
def test_report_shows_a_lock_that_was_held_at_the_fork(tmp_path, monkeypatch):
    with TakeLock.lock:
        (everyone,) = _stall_report(tmp_path, monkeypatch, TakeLock())
    assert everyone.startswith("Ranks 0, 1, 2, 3")
    assert "hook on_train_start" in everyone


class Uneven(IterableDataset):
    def __iter__(self):
        return iter(points(2 if global_rank() == 1 else 4))


class BroadcastOnOneRank(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.is_global_zero:
            trainer.strategy.broadcast("only rank 0 gets here")


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("fault", ["uneven data", "collective on one rank"])
def test_unequal_collectives_never_hang_silently(fault, tmp_path, monkeypatch):
    """A TPU hangs on these, where an emulator can tell at once."""
    monkeypatch.setenv("PL_XLA_STALL_TIMEOUT", LIMIT)
    trainer = tpu_trainer(tmp_path, max_epochs=1, callbacks=[] if fault == "uneven data" else [BroadcastOnOneRank()])
    with pytest.raises((TimeoutError, RuntimeError), match="last collective|mismatched collectives"):
        trainer.fit(Regression(), DataLoader(Uneven()) if fault == "uneven data" else tpu_batches(2))


class Pause(Callback):
    def on_train_start(self, trainer, pl_module):
        time.sleep(5 if trainer.is_global_zero else 0)


@pytest.mark.tpu(min_ranks=2)
def test_job_goes_on_after_one_report(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("PL_XLA_STALL_TIMEOUT", raising=False)
    monkeypatch.setattr("lightning.fabric.strategies.launchers.supervised.stall._REPORT_AFTER", 2)
    logging.getLogger("lightning.fabric").addHandler(caplog.handler)
    trainer = tpu_trainer(tmp_path, max_epochs=1, callbacks=Pause())
    trainer.fit(Regression(), tpu_batches(2))
    logging.getLogger("lightning.fabric").removeHandler(caplog.handler)
    reports = {record for record in caplog.records if "hook on_train_start" in record.getMessage()}
    assert (len(reports), trainer.global_step) == (1, 2)


@pytest.mark.tpu(min_ranks=2)
def test_timeout_must_be_a_number(tmp_path, monkeypatch):
    monkeypatch.setenv("PL_XLA_STALL_TIMEOUT", "10m")
    with pytest.raises(ValueError, match="PL_XLA_STALL_TIMEOUT=10m` is not a positive number of seconds"):
        tpu_trainer(tmp_path, max_epochs=1).fit(Regression(), tpu_batches(1))


class CountResources(Callback):
    def __init__(self):
        self.counts = []

    def on_train_epoch_end(self, trainer, pl_module):
        trainer.strategy.barrier()
        descriptors = len(os.listdir("/proc/self/fd"))
        self.counts.append((threading.active_count(), len(multiprocessing.active_children()), descriptors))
        note(trainer.default_root_dir, "counts", self.counts)
        trainer.strategy.barrier()


class Reloading(Regression):
    def train_dataloader(self):
        return tpu_batches(1)

    def val_dataloader(self):
        return DataLoader(points(400), num_workers=1)


@pytest.mark.stock("leak|hangs")
@pytest.mark.tpu("2x1")
def test_fifty_epochs_leak_nothing(tmp_path):
    options = {"max_epochs": 50, "reload_dataloaders_every_n_epochs": 1, "limit_val_batches": 1}
    tpu_trainer(tmp_path, callbacks=CountResources(), **options).fit(Reloading())
    for series in zip(*notes(tmp_path, "counts")[0]):
        assert min(series[-10:]) <= max(series[:10]), f"leak: {series}"
