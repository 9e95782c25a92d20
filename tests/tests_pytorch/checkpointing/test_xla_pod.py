import os
from unittest import mock

import pytest
import torch

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import XLAStrategy
from tests_pytorch.helpers.xla import (
    Regression,
    cpu_batches,
    cpu_trainer,
    note,
    notes,
    tpu_batches,
    tpu_trainer,
    world_size,
)


class FirstStep(Callback):
    def on_train_start(self, trainer, pl_module):
        self.steps = pl_module.all_gather(trainer.global_step).tolist()


@pytest.mark.tpu(min_ranks=2)
def test_all_ranks_resume_from_rank_zeros_last_checkpoint(tmp_path):
    """On a pod, run this on every host at once: each then has a ``tmp_path`` of its own."""

    def fit(epochs, **options):
        callbacks = [FirstStep(), ModelCheckpoint(tmp_path, save_last=True)]
        trainer = tpu_trainer(tmp_path, max_epochs=epochs, enable_checkpointing=True, callbacks=callbacks)
        trainer.fit(Regression(), tpu_batches(4), **options)
        return trainer

    first = fit(1)
    second = fit(2, ckpt_path="last")
    assert set(second.callbacks[0].steps) == {first.global_step}
    assert second.global_step == 2 * first.global_step
    assert os.path.basename(second.ckpt_path) == "last.ckpt"


class HostPerProcess(XLAStrategy):
    """Each process but rank 0's works in an empty folder, as on a host of its own."""

    def setup_environment(self):
        import torch_xla.runtime as xr

        super().setup_environment()
        torch.autograd.set_multithreading_enabled(False)  # its threads are gone, after a backward before the fork
        if self.global_rank >= xr.addressable_device_count():
            os.chdir(os.path.join(self.lightning_module.trainer.default_root_dir, "empty"))
        self.barrier()
        if self.global_rank % xr.addressable_device_count() == 0:
            mock.patch.object(xr, "local_device_count", xr.addressable_device_count).start()
        self.barrier()


class NotesResumedStep(Regression):
    def on_train_start(self):
        note(self.trainer.default_root_dir, "step", self.global_step)


@pytest.mark.stock("FileNotFoundError|It hangs")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_ranks_without_the_file_resume_from_rank_zeros(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    first = cpu_trainer(tmp_path, max_epochs=1)
    first.fit(Regression(), cpu_batches(2))
    first.save_checkpoint("first.ckpt")
    trainer = tpu_trainer(tmp_path, strategy=HostPerProcess(), max_epochs=2)
    trainer.fit(NotesResumedStep(), tpu_batches(2), ckpt_path="first.ckpt")
    assert list(notes(tmp_path, "step").values()) == [2] * world_size()
