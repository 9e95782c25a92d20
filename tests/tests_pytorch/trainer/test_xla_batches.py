import collections
import types

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch import LightningDataModule
from lightning.pytorch.callbacks import ModelCheckpoint
from tests_pytorch.helpers.xla import Regression, note, notes, tpu_trainer, world_size

Batch = collections.namedtuple("Batch", "bare movable others")


class Movable:
    def __init__(self, devices=()):
        self.devices = devices

    def to(self, device):
        return Movable((*self.devices, device.type))


def odd_batch(_rows=None):
    return Batch(types.SimpleNamespace(x=torch.ones(1)), Movable(), (range(2), None, Movable))


def check_odd_batch(batch, device_type):
    assert type(batch) is Batch, "changed type"
    assert batch.bare.x.device.type == device_type
    assert batch.movable.devices == (("xla",) if device_type == "xla" else ())
    assert batch.others == odd_batch().others


class Checks(Regression):
    def training_step(self, batch, batch_idx):
        check_odd_batch(batch, "xla")
        return self.layer.weight.sum()


class ChecksBefore(Checks):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        check_odd_batch(batch, "cpu")
        return batch


@pytest.mark.stock("mappingproxy|changed type")
@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("cls", [Checks, ChecksBefore])
def test_batches_stay_what_they_are(cls, tmp_path):
    trainer = tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(cls(), DataLoader([0, 1] * world_size(), collate_fn=odd_batch))
    assert trainer.global_step == 2


class KeepsLabels(LightningDataModule):
    def val_dataloader(self):
        return DataLoader([(1.0, 1.0)] * 2)

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return batch[0].to(device), batch[1], ["transfer"]

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return *batch[:2], [*batch[2], "after"]


class NotesDevices(Regression):
    def validation_step(self, batch, batch_idx):
        note(self.trainer.default_root_dir, "batch", [batch[0].device.type, batch[1].device.type, batch[2]])


@pytest.mark.stock("moved before the hook")
@pytest.mark.tpu("2x1")
def test_transfer_hook_decides_what_moves(tmp_path):
    tpu_trainer(tmp_path).validate(NotesDevices(), KeepsLabels(), verbose=False)
    assert notes(tmp_path, "batch")[world_size() - 1] == ["xla", "cpu", ["transfer", "after"]], "moved before the hook"


class Counting:
    place = 0

    def __len__(self):
        return 30

    def __iter__(self):
        while self.place < 30:
            self.place += 1
            yield torch.tensor(self.place - 1)

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class NotesRows(Regression):
    def training_step(self, batch, batch_idx):
        note(self.trainer.default_root_dir, f"step{self.global_step}", batch.item())
        return self.layer.weight.sum()

    def train_dataloader(self):
        return Counting()


@pytest.mark.stock("the state is hidden|no attribute 'dataset'")
@pytest.mark.tpu("2x1")
def test_loader_resumes_at_the_exact_batch(tmp_path):
    saver = ModelCheckpoint(tmp_path, "a", every_n_train_steps=2)
    tpu_trainer(tmp_path, max_steps=3, callbacks=saver, enable_checkpointing=True).fit(NotesRows())
    saved = torch.load(tmp_path / "a.ckpt")["loops"]["fit_loop"]["state_dict"]
    assert saved.get("combined_loader") == [{"place": 2 * world_size()}], "the state is hidden"
    tpu_trainer(tmp_path, max_steps=4).fit(NotesRows(), ckpt_path=tmp_path / "a.ckpt")
    assert [notes(tmp_path, f"step{step}") for step in (2, 3)] == [
        {rank: step * world_size() + rank for rank in range(world_size())} for step in (2, 3)
    ]
