"""What the hooks of a real stage change, as the caller finds it afterwards."""

import array
import copy
import os
import pickle
import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, Subset

from lightning.fabric import Fabric
from lightning.pytorch import Callback, LightningDataModule, callbacks, seed_everything
from lightning.pytorch.utilities import rank_zero_only
from tests_pytorch.helpers.xla import Regression, note, notes, points, tpu_batches, tpu_trainer, world_size


def _losses_of(stage, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        stage(*args)
    return [str(item.message) for item in caught if "could not be sent" in str(item.message)]


class Data(LightningDataModule):
    rows = None

    def setup(self, stage):
        self.rows = self.rows or points(4 * world_size())

    def train_dataloader(self):
        return DataLoader(self.rows, batch_size=2)

    val_dataloader = train_dataloader


class Reshaped(Regression):
    scale = 1.0

    def __init__(self):
        super().__init__()
        self.layer = nn.Sequential(nn.LazyLinear(3), nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 1))
        self.memory = nn.LSTM(1, 1)
        self.outputs = []

    def setup(self, stage):
        self.layer(torch.ones(1, 4))
        parametrizations.weight_norm(self.layer[1])
        parametrizations.spectral_norm(self.layer[2])
        prune.l1_unstructured(self.layer[3], "weight", 1)
        self.rows, self.scale = points(3), 10.0

    def on_train_batch_end(self, *_):
        self.outputs.append(self.global_rank)

    def on_fit_end(self):
        note(self.trainer.default_root_dir, "output", self.layer.eval()(torch.ones(1, 4)).tolist())


class Average(Callback):
    def __init__(self):
        self.copy, self.counts, self.chance = nn.Linear(3, 1), array.array("i"), np.random.default_rng(0)

    def on_train_end(self, trainer, pl_module):
        self.copy.bias.data.copy_(pl_module.layer[3].bias.cpu())
        self.counts.append(trainer.global_step)
        self.chance.random()


class Bar(callbacks.TQDMProgressBar):
    def on_train_end(self, *args):
        super().on_train_end(*args)
        self.has_ended = True


@pytest.mark.stock("pickle|Missing key|[Uu]ninitialized|deepcopy")
@pytest.mark.tpu
def test_ordinary_script_gets_everything_back_without_a_warning(tmp_path):
    model, data, average, bar = Reshaped(), Data(), Average(), Bar()
    chance, unused = average.chance, copy.deepcopy(average.chance)
    standard = [callbacks.EarlyStopping("val_loss"), callbacks.LearningRateMonitor(), callbacks.Timer()]
    options = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), True)
    trainer = tpu_trainer(tmp_path, max_epochs=1, callbacks=[average, bar, *standard], **options)
    assert _losses_of(trainer.fit, model, data) == []
    assert model.layer(torch.ones(1, 4)).tolist() == notes(tmp_path, "output")[0]
    assert (model.scale, len(model.rows), len(data.rows), bar.has_ended) == (10, 3, 4 * world_size(), True)
    assert model.outputs == [0, 0]  # rank 0's share
    assert torch.equal(average.copy.bias, model.layer[3].bias)
    assert (list(average.counts), chance.random()) == ([2], unused.random(2)[1])


class ChangesOneThing(Regression):
    def __init__(self, change):
        super().__init__()
        self.change, self.scale, self.copies = change, 1, [nn.Parameter(torch.zeros(1))]

    def setup(self, stage):
        self.change(self)


CHANGES = {
    "through data": (lambda model: model.copies[0].data.add_(1), lambda model: model.copies[0].item() == 1),
    "weight norm": (lambda model: parametrizations.weight_norm(model.layer), lambda model: model.layer.weight.any()),
    "beside a dataset": (lambda model: vars(model).update(rows=points(3), scale=2), lambda model: model.scale == 2),
}


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("name", CHANGES)
def test_one_change_comes_back(name, tmp_path):
    change, has_come_back = CHANGES[name]
    model = ChangesOneThing(change)
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(1))
    assert has_come_back(model)


def _cpu_seconds(function, *args):
    """Of this process and its descendants, which other work on the machine hardly changes."""
    start = sum(os.times()[:4])
    function(*args)
    return sum(os.times()[:4]) - start


@pytest.mark.emulated("2x1")
def test_many_objects_cost_a_few_pickles(tmp_path):
    def fit(data):
        tpu_trainer(tmp_path, max_steps=0).fit(Regression(), data)

    data = Data()
    without = _cpu_seconds(fit, Data())
    data.table = [[{"id": index, "text": f"row {index}"} for index in range(10_000)] for _ in range(100)]
    assert (_cpu_seconds(fit, data) - without) / _cpu_seconds(pickle.dumps, data.table) < 8


class Shards(Data):
    is_set_up = False

    def setup(self, stage):
        if not self.is_set_up:
            self.rows, self.is_set_up = Subset(points(64), range(self.trainer.global_rank, 8, 2)), True


OPTIMIZERS = []


class Prebuilt(Regression):
    def configure_optimizers(self):
        return OPTIMIZERS[0]


@pytest.mark.stock("no warning")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_data_of_one_rank_stays_with_its_flag_and_a_global_optimizer_comes_back(tmp_path):
    model, data, trainer = Prebuilt(), Shards(), tpu_trainer(tmp_path, max_epochs=1)
    OPTIMIZERS.append(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5))
    said = _losses_of(trainer.fit, model, data)
    assert len(said) == 1, "no warning"
    assert "`Shards.rows` (it differs from rank to rank)" in said[0]
    assert "`Shards.is_set_up`" in said[0]
    assert (data.rows, data.is_set_up) == (None, False)
    assert trainer.optimizers[0] is OPTIMIZERS[0]
    assert OPTIMIZERS[0].state[model.layer.weight]["momentum_buffer"].abs().sum() > 0


def _on_host():
    return [torch.rand(1).item(), np.random.rand(), random.random()]


def _on_device(owner):
    return torch.rand(4, device=owner.device).tolist()


class Draws(Regression):
    def on_test_start(self):
        self.draws = [*_on_host(), _on_device(self)]


@pytest.mark.stock("no attribute 'draws'")
@pytest.mark.tpu("2x1")
def test_random_streams_go_on_and_a_seed_repeats_them(tmp_path):
    model, trainer, draws = Draws(), tpu_trainer(tmp_path), []
    for is_seeded in (True, False, True, False):
        if is_seeded:
            seed_everything(1)
        trainer.test(model, tpu_batches(1), verbose=False)
        draws.append(model.draws)
    assert all(first != second for first, second in zip(draws[0], draws[1])), "the same numbers again"
    assert draws[:2] == draws[2:]


@pytest.mark.stock("the same numbers again")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_device_stream_goes_on_when_fabric_draws_nothing_on_the_host():
    fabric = Fabric(accelerator="tpu", devices="auto")
    torch.manual_seed(1)
    first, second = fabric.launch(_on_device), fabric.launch(_on_device)
    assert first != second, "the same numbers again"
    torch.manual_seed(1)
    assert fabric.launch(_on_device) == first


EXECUTOR = ThreadPoolExecutor(1)
POOLS = {}


def _rank():
    return int(rank_zero_only.rank)


class TwoInOne(Regression):
    def __init__(self):
        super().__init__()
        self.seen = []
        self.layer.register_forward_hook(lambda *_, seen=self.seen: seen.append(_rank()))

    def validation_step(self, batch, batch_idx):
        random.gauss(0, 1)

    def on_train_start(self):
        if self.global_rank == 1:
            POOLS["shared"] = ThreadPool(1)
        self.trainer.strategy.barrier()
        self.found = [random.gauss(0, 1), EXECUTOR.submit(_rank).result(), POOLS["shared"].apply(_rank)]

    def on_train_end(self):
        note(self.trainer.default_root_dir, "found", [*self.found, self.seen])


@pytest.mark.stock("pickle")
@pytest.mark.emulated("1x2")
def test_two_ranks_of_a_process_keep_apart(tmp_path):
    model = TwoInOne()
    seed_everything(1)
    tpu_trainer(tmp_path, max_epochs=1, num_sanity_val_steps=1).fit(model, tpu_batches(1), tpu_batches(1))
    first = random.Random(1).gauss(0, 1)
    assert notes(tmp_path, "found") == {rank: [first, rank, rank, [rank]] for rank in (0, 1)}, (
        "shared between the ranks"
    )


class ScaledByHooks(Regression):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.layer.weight.register_hook(lambda gradient: 0 * gradient)
        self.layer.bias.register_post_accumulate_grad_hook(self.count)

    def count(self, _weight):
        self.calls += 1

    def on_train_end(self):
        note(self.trainer.default_root_dir, "calls", self.calls)


@pytest.mark.tpu("1x2")
def test_every_rank_has_the_hooks_of_a_parameter(tmp_path):
    tpu_trainer(tmp_path, max_epochs=1).fit(model := ScaledByHooks(), tpu_batches(2))
    assert set(notes(tmp_path, "calls").values()) == {2}
    torch.testing.assert_close(model.layer.weight, Regression().layer.weight)
