import multiprocessing
import os
import signal
import time
import traceback

import pytest
from torch.utils.data import DataLoader, Dataset

from lightning.pytorch import Callback
from tests_pytorch.helpers.xla import (
    Regression,
    global_rank,
    is_running,
    note,
    notes,
    points,
    tpu_batches,
    tpu_trainer,
    world_size,
)


class DiskError(Exception):
    """Like many, it can't be unpickled."""

    def __init__(self, device, code):
        super().__init__(f"{device} failed with {code}")
        self.code = code


def _fail_on(rank, folder):
    note(folder, "pid", os.getpid())
    if global_rank() == rank:
        note(folder, "time", time.monotonic())
        raise DiskError("sda", 5)


class FailIn(Callback):
    def __init__(self, hook, rank, folder):
        self.rank, self.folder = rank, folder
        setattr(self, hook, self.fail)

    def fail(self, *args, **kwargs):
        _fail_on(self.rank, self.folder)


class FailingData(Dataset):
    def __init__(self, rank, folder):
        self.rank, self.folder, self.rows = rank, folder, points(8 * world_size())

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        _fail_on(self.rank, self.folder)
        return self.rows[index]


@pytest.mark.stock("hangs|mismatched|BrokenProcessPool|DID NOT RAISE")
@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize(
    ("place", "rank"),
    [("setup", 1), ("on_before_optimizer_step", 0), ("on_validation_end", -1), ("on_fit_end", 1), ("data", -1)],
)
def test_error_on_one_rank_reaches_the_caller(place, rank, tmp_path):
    rank %= world_size()
    data = DataLoader(FailingData(rank, tmp_path)) if place == "data" else tpu_batches(2)
    trainer = tpu_trainer(tmp_path, max_epochs=1, callbacks=FailIn(place, rank, tmp_path))
    with pytest.raises(DiskError, match="^sda failed with 5$") as raised:
        trainer.fit(Regression(), data, tpu_batches(1))
    assert time.monotonic() - notes(tmp_path, "time")[rank] < 10
    assert raised.value.code == 5
    shown = "".join(traceback.format_exception(raised.value))
    assert f"Rank {rank} raised" in shown
    assert "in _fail_on" in shown
    assert trainer.interrupted
    assert not any(map(is_running, notes(tmp_path, "pid").values()))


@pytest.mark.tpu
def test_error_of_a_local_class_keeps_its_type(tmp_path):
    class Local(Exception):
        pass

    class Model(Regression):
        def on_train_start(self):
            raise Local(lambda: 1)

    with pytest.raises(Local):
        tpu_trainer(tmp_path, max_epochs=1).fit(Model(), tpu_batches(1))


class SignalAtStep(Callback):
    """Sends a signal to the main process during the third step."""

    def __init__(self, number, then_sleep=0):
        self.number, self.then_sleep, self.main_pid = number, then_sleep, os.getpid()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.global_step == 2:
            note(
                trainer.default_root_dir,
                "pid",
                [os.getpid(), os.getppid()] if os.getppid() != self.main_pid else [os.getpid()],
            )
            trainer.strategy.barrier()
            if trainer.is_global_zero:
                note(trainer.default_root_dir, "time", time.monotonic())
                os.kill(self.main_pid, self.number)
            time.sleep(self.then_sleep)


def _workers(folder):
    return [pid for pids in notes(folder, "pid").values() for pid in pids]


@pytest.mark.stock("hangs")
@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize("step_time", [0, 600])
def test_one_ctrl_c_stops_everything(step_time, tmp_path):
    trainer = tpu_trainer(tmp_path, max_epochs=-1, callbacks=SignalAtStep(signal.SIGINT, step_time))
    with pytest.raises(SystemExit):
        trainer.fit(Regression(), tpu_batches(4))
    assert time.monotonic() - notes(tmp_path, "time")[0] < 10
    assert trainer.interrupted
    assert not any(map(is_running, _workers(tmp_path)))


def _train_until_killed(folder):
    trainer = tpu_trainer(folder, max_epochs=-1, callbacks=SignalAtStep(signal.SIGKILL))
    trainer.fit(Regression(), tpu_batches(4))


@pytest.mark.stock("orphans")
@pytest.mark.tpu(min_ranks=2)
def test_no_worker_outlives_a_killed_parent(tmp_path):
    parent = multiprocessing.get_context("fork").Process(target=_train_until_killed, args=(tmp_path,))
    parent.start()
    while parent.exitcode is None:
        time.sleep(0.1)
    assert parent.exitcode == -signal.SIGKILL
    deadline = time.monotonic() + 5
    while any(map(is_running, _workers(tmp_path))) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_running, _workers(tmp_path))), "orphans"


class KillLastRank(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.stock("process pool")
@pytest.mark.tpu(min_ranks=2)
def test_dead_worker_is_named(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/20891."""
    with pytest.raises(RuntimeError, match=f"rank {world_size() - 1} was killed by SIGKILL.*out of memory"):
        tpu_trainer(tmp_path, max_epochs=1, callbacks=KillLastRank()).fit(Regression(), tpu_batches(4))
