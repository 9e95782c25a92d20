import time

import pytest
import torch
from torch.utils.data import DataLoader, random_split

from lightning.pytorch import seed_everything
from tests_pytorch.helpers.xla import Regression, note, notes, points, tpu_batches, tpu_trainer, world_size


class Noisy(Regression):
    def setup(self, stage):
        time.sleep(0.2 * (self.global_rank % 2))
        self.rows, held_out = random_split(points(10 * world_size()), [0.8, 0.2])
        note(self.trainer.default_root_dir, "held_out", held_out.indices)

    def train_dataloader(self):
        return DataLoader(self.rows, batch_size=2)

    def loss(self, batch):
        return super().loss([torch.nn.functional.dropout(batch[0]) + torch.rand(4).to(self.device), batch[1]])


def _train(folder, seed, **options):
    seed_everything(seed)
    model = Noisy()
    tpu_trainer(folder, max_epochs=2, **options).fit(model)
    return model.layer.weight.tolist()


@pytest.mark.stock("splits differ")
@pytest.mark.tpu
def test_ranks_agree_on_a_split_and_runs_repeat(tmp_path):
    first = _train(tmp_path, 0)
    seed_everything(0)
    Noisy()
    expected = random_split(points(10 * world_size()), [0.8, 0.2])[1].indices
    assert list(notes(tmp_path, "held_out").values()) == [expected] * world_size(), "splits differ"
    assert first == _train(tmp_path, 0) != _train(tmp_path, 1)


class Masks(Regression):
    def predict_step(self, batch, batch_idx):
        return torch.nn.functional.dropout(torch.ones(64, device=self.device))


@pytest.mark.stock("not seeded")
@pytest.mark.tpu(min_ranks=2)
def test_one_device_is_seeded(tmp_path):
    masks = []
    for seed in (0, 1, 0):
        seed_everything(seed)
        masks.append(tpu_trainer(tmp_path, devices=[1]).predict(Masks(), tpu_batches(1))[0].tolist())
    assert masks[0] == masks[2] != masks[1], "not seeded"


@pytest.mark.stock("Runtime is already initialized. Do not")
@pytest.mark.tpu(min_ranks=2)
def test_runtime_is_claimed_by_use_and_the_error_says_where(tmp_path):
    one_device = tpu_trainer(tmp_path, devices=1, max_epochs=1)
    tpu_trainer(tmp_path, max_epochs=1).fit(Regression(), tpu_batches(1))
    one_device.fit(Regression(), tpu_batches(1))
    with pytest.raises(RuntimeError, match=r"one device, used at .*test_xla_random.py:\d+.*Restart the process"):
        tpu_trainer(tmp_path, max_epochs=1).fit(Regression(), tpu_batches(1))
