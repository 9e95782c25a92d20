"""With no option set, training on every core takes the batches of one device, and logs for all ranks."""

import itertools
import random
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler, SubsetRandomSampler, WeightedRandomSampler

from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.one_device import Pulled, said, trained_rows
from tests_pytorch.helpers.xla import note, notes, read_rows, tpu_trainer, world_size

pytestmark = pytest.mark.tpu("2x1", min_ranks=2)


class Validated(Pulled):
    """The weight goes from 0 to 1. Rank 0's validation rows are best met at 0.4, and all rows at 0.65."""

    def train_dataloader(self):
        return DataLoader(torch.ones(world_size()))

    def val_dataloader(self):
        return DataLoader(torch.tensor([0.4, 0.9] * (world_size() // 2)))

    def validation_step(self, batch):
        self.log("val_loss", (self.weight - batch).square().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}

    def on_train_end(self):
        note(self.trainer.default_root_dir, "lr", self.trainer.optimizers[0].param_groups[0]["lr"])


def test_monitors_and_schedulers_see_all_ranks(tmp_path):
    messages, best = said(tmp_path), ModelCheckpoint(tmp_path, "{epoch}", monitor="val_loss")
    callbacks = [EarlyStopping("val_loss", patience=2), best]
    trainer = tpu_trainer(tmp_path, max_epochs=20, callbacks=callbacks, enable_checkpointing=True)
    trainer.fit(Validated())
    assert (trainer.current_epoch, best.best_model_path) == (7, str(tmp_path / "epoch=4.ckpt"))  # 1 - 0.8**5 is 0.67
    assert set(notes(tmp_path, "lr").values()) == {0.025}
    assert "sync_dist" not in messages()


class Logging(Pulled):
    def training_step(self, batch, batch_idx):
        for reduction in ("mean", "sum", "min", "max"):
            self.log(reduction, batch[0], reduce_fx=reduction, on_epoch=True)
        if self.global_rank == 1 and batch_idx == 1:
            self.log("one rank", batch[0], on_epoch=True, sync_dist=True)
        if self.global_rank == 0:
            self.log("alone", batch[0], rank_zero_only=True)
        note(self.trainer.default_root_dir, f"read{batch_idx}", self.trainer.callback_metrics["mean_step"].item())
        return super().training_step(batch)

    def on_train_epoch_end(self):
        self.log("of all", 5.0, reduce_fx="sum")
        self.log("share", 5.0, reduce_fx="sum", sync_dist=True)
        self.log("own", float(self.global_rank), reduce_fx="max")


class LooksAlone(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.is_global_zero:
            self.seen = [*getattr(self, "seen", []), trainer.callback_metrics["max_step"].item()]


def test_each_reduction_covers_all_ranks(tmp_path):
    size, logger, looks = world_size(), CSVLogger(tmp_path), LooksAlone()
    trainer = tpu_trainer(tmp_path, logger=logger, callbacks=looks, max_epochs=1, log_every_n_steps=2)
    trainer.fit(Logging(), DataLoader(rows := torch.arange(2.0 * size)))
    written = read_rows(f"{logger.log_dir}/metrics.csv")
    step, epoch = ({name: float(value) for name, value in row.items() if value} for row in written)

    def expected(ending, part):
        return {f"{name}_{ending}": getattr(part, name)().item() for name in ("mean", "sum", "min", "max")}

    common = {"epoch": 0, "step": 1}
    assert step == {**expected("step", rows[size:]), "one rank_step": size + 1, "alone": size, **common}
    hooks = {"of all": 5, "share": 5 * size, "own": size - 1}
    assert epoch == {**expected("epoch", rows), "one rank_epoch": size + 1, **hooks, **common}
    assert looks.seen == [size - 1, 2 * size - 1]
    assert set(notes(tmp_path, "read0").values()) == {(size - 1) / 2}


class Stream(IterableDataset):
    def __init__(self, rows, shuffle=list):
        self.rows, self.shuffle = rows, shuffle

    def __iter__(self):
        return iter(self.shuffle([float(row) for row in self.rows]))


class ByLength(Sampler):
    """Its batches hold rows of one remainder, which must not be mixed."""

    def __iter__(self):
        return iter([[0, 3], [1, 4], [2, 5, 8, 11]] * (world_size() // 2))

    def __len__(self):
        return 3 * (world_size() // 2)


def _steps(rows):
    size = 2 * world_size()
    return [list(rows[start : start + size]) for start in range(0, len(rows), size)]


@pytest.mark.parametrize("case", ["in order", "reversed", "drop_last", "stream"])
def test_order_is_that_of_one_device(case, tmp_path):
    rows = range(4 * world_size() + 3 * (case == "drop_last"))
    options = {"reversed": {"sampler": rows[::-1]}, "drop_last": {"drop_last": True}}.get(case, {})
    loader = DataLoader(Stream(rows) if case == "stream" else torch.tensor(rows).float(), 2, **options)
    assert trained_rows(tmp_path, loader) == _steps(rows[::-1] if case == "reversed" else rows[: 4 * world_size()])


def test_shuffle_is_that_of_one_device_with_the_same_seed(tmp_path):
    loader = DataLoader(torch.arange(4.0 * world_size()), 2, shuffle=True)
    seed_everything(3)
    steps = trained_rows(tmp_path, loader, max_epochs=2)
    seed_everything(3)
    assert steps == _steps([row for _ in range(2) for batch in loader for row in batch.tolist()])


@pytest.mark.parametrize("kind", [torch.tensor, Stream], ids=["indices", "stream"])
def test_last_step_repeats_fewer_rows_than_ranks(kind, tmp_path):
    size = world_size()
    _, last = trained_rows(tmp_path, DataLoader(kind([float(row) for row in range(5 * size + 1)]), 4))
    assert (set(last), len(last)) == (set(range(4 * size, 5 * size + 1)), 2 * size)


def test_batch_sampler_keeps_its_batches(tmp_path):
    model = Pulled()
    tpu_trainer(tmp_path, max_epochs=1).fit(model, DataLoader(torch.arange(12.0), batch_sampler=ByLength()))
    batches = [batch for its in notes(tmp_path, "rows").values() for batch in its]
    assert all(len({row % 3 for row in batch}) == 1 for batch in batches)
    assert {row for batch in batches for row in batch} == {0, 1, 2, 3, 4, 5, 8, 11}


class DrawsByItsRows(Pulled):
    def training_step(self, batch):
        torch.randn(int(batch.max()) + 2)
        return super().training_step(batch)

    def on_train_epoch_end(self):
        if self.trainer.is_global_zero:
            torch.rand(1), random.random()


class OwnShuffle(Sampler):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(np.random.default_rng().permutation(self.rows).tolist())

    def __len__(self):
        return self.rows


@pytest.mark.parametrize("case", ["subset", "weighted", "unseeded", "stream", "unseeded stream"])
def test_random_orders_give_each_row_once(case, tmp_path):
    rows = 8 * world_size()
    numbers = torch.arange(rows).float()
    loader = {
        "subset": lambda: DataLoader(numbers, 2, sampler=SubsetRandomSampler(range(rows))),
        "weighted": lambda: DataLoader(numbers, 2, sampler=WeightedRandomSampler([1] * rows, rows, False)),
        "unseeded": lambda: DataLoader(numbers, 2, sampler=OwnShuffle(rows)),
        "stream": lambda: DataLoader(Stream(range(rows), lambda each: random.sample(each, rows)), 2),
        "unseeded stream": lambda: DataLoader(Stream(range(rows), lambda each: random.Random().sample(each, rows)), 2),
    }[case]()
    steps = trained_rows(tmp_path, loader, DrawsByItsRows(), max_epochs=3)
    epochs = [tuple(row for step in steps[start : start + 4] for row in step) for start in (0, 4, 8)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(rows))] * 3
    assert len(set(epochs)) == 3


class Seeding(IterableDataset):
    def __init__(self, seed):
        self.seed, self.rows = seed, 4 * world_size()

    def __iter__(self):
        self.seed(0)
        return iter(torch.arange(float(self.rows)))


@pytest.mark.parametrize(("seed", "workers"), [(int, 1), (torch.manual_seed, 0), (seed_everything, 0)])
def test_seeding_is_no_sign_that_a_stream_shards_itself(seed, workers, tmp_path):
    steps = trained_rows(tmp_path, DataLoader(Seeding(seed), 2, num_workers=workers))
    assert sorted(row for step in steps for row in step) == list(range(4 * world_size()))


class AsksForItsRank(IterableDataset):
    def __iter__(self):
        rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        return iter(torch.arange(4.0 * size)[rank::size])


class GivenItsShare(Pulled):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def train_dataloader(self):
        own = range(self.global_rank, 4 * world_size(), world_size())
        if self.case == "batch sampler":
            return DataLoader(torch.arange(4.0 * world_size()), batch_sampler=[list(own[:2]), list(own[2:])])
        if self.case == "stream":
            return DataLoader(Stream(own), 2)
        return DataLoader(AsksForItsRank(), 2, num_workers=int(self.case == "asks in a worker"))


@pytest.mark.parametrize("case", ["batch sampler", "stream", "asks", "asks in a worker"])
def test_what_shards_itself_is_left_alone(case, tmp_path):
    steps = trained_rows(tmp_path, None, GivenItsShare(case))
    assert list(map(sorted, steps)) == _steps(range(4 * world_size()))


class Augmented(Dataset):
    def __len__(self):
        return 4 * world_size()

    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), np.random.rand(), random.random()]).float()


def _with_a_scale(rows):
    return torch.stack(rows), random.random(), torch.rand(len(rows))


class Noisy(Pulled):
    def training_step(self, batch):
        rows, scale, masks = batch
        [random.random() for _ in range(self.global_rank)]
        arrays = [*rows.flatten().tolist(), *masks.tolist(), *torch.randn(2).tolist(), *np.random.rand(2)]
        self.seen.append((arrays, [scale, torch.rand(()).item(), np.random.rand(), self.first]))
        note(self.trainer.default_root_dir, "draws", self.seen)
        return super().training_step(rows)

    def on_train_batch_start(self, *_):
        self.first = random.random()

    def on_train_start(self):
        self.seen = []


@pytest.mark.parametrize("workers", [0, 1])
def test_noise_differs_and_single_numbers_agree_and_a_seeded_run_repeats(workers, tmp_path):
    runs = []
    for _ in range(2):
        seed_everything(0)
        loader = DataLoader(Augmented(), 2, num_workers=workers, collate_fn=_with_a_scale)
        tpu_trainer(tmp_path, max_epochs=2).fit(Noisy(), loader)
        runs.append(list(notes(tmp_path, "draws").values()))
    noise = [value for steps in runs[0] for arrays, _ in steps for value in arrays]
    singles = [[value for _, values in steps for value in values] for steps in runs[0]]
    assert len(set(noise)) == len(noise)
    assert singles == [singles[0]] * world_size()
    assert len(set(singles[0])) == len(singles[0])
    assert runs[0] == runs[1]


class Sampling(Pulled):
    def predict_step(self, batch):
        return torch.rand(()), torch.randn(2)


def test_each_prediction_has_its_own_noise(tmp_path):
    predictions = tpu_trainer(tmp_path).predict(Sampling(), DataLoader(range(2 * world_size())))
    assert len({value.item() for single, array in predictions for value in (single, *array)}) == 6 * world_size()


class Skipping(Pulled):
    def training_step(self, batch):
        return None if batch[0] < 0 else super().training_step(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5, momentum=0.5)


@pytest.mark.parametrize("devices", ["auto", 1])
def test_a_step_may_return_none_on_any_ranks(devices, tmp_path):
    size = world_size()
    rows = torch.tensor([[-1.0] * (size - 1) + [3.0], [-1.0] * size, [2.0] + [-1.0] * (size - 1)]).flatten()
    trainer = tpu_trainer(tmp_path, devices=devices, max_epochs=1, accumulate_grad_batches=size if devices == 1 else 1)
    trainer.fit(model := Skipping(), DataLoader(rows))
    first = 3 / size  # the step between moves nothing, not even by momentum
    assert model.weight.item() == pytest.approx(first + (2 - first) / size + first / 2)


class ClipsByHand(Pulled):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.optimizers().zero_grad()
        (self.weight * batch).sum().backward()
        torch.nn.utils.clip_grad_value_(self.parameters(), 1)
        self.optimizers().step()


def test_a_plain_backward_is_averaged_before_the_script_goes_on(tmp_path):
    rows = torch.tensor([-1.0, 2.0] * (world_size() // 2))
    tpu_trainer(tmp_path, max_epochs=1).fit(model := ClipsByHand(), DataLoader(rows))
    assert model.weight.item() == pytest.approx(-0.05)


class NormAndActivation(torch.nn.BatchNorm1d):
    def forward(self, rows):
        statistics = self.running_mean, self.running_var
        return torch.nn.functional.batch_norm(rows, *statistics, self.weight, self.bias, self.training).relu()


class Normalizing(Pulled):
    def __init__(self):
        super().__init__()
        self.norm = NormAndActivation(1)

    def training_step(self, batch):
        self.log("smallest", (outputs := self.norm(batch)).min(), reduce_fx="min")
        self.log("largest", outputs.max(), reduce_fx="max")
        return outputs.mean() + self.weight


def test_sync_batchnorm_keeps_a_subclass(tmp_path):
    rows, model = torch.arange(2.0 * world_size())[:, None] ** 3, Normalizing()
    trainer = tpu_trainer(tmp_path, sync_batchnorm=True, max_epochs=1)
    trainer.fit(model, DataLoader(rows, 2))
    largest = ((rows.max() - rows.mean()) / rows.std(correction=0)).item()
    assert trainer.callback_metrics == pytest.approx({"smallest": 0, "largest": largest})
    assert (type(model.norm), model.norm.running_mean.item()) == (NormAndActivation, pytest.approx(rows.mean() / 10))


class Tallying(Pulled):
    total = 0

    def training_step(self, batch):
        self.total += batch.sum().item()
        return super().training_step(batch)

    def on_train_epoch_end(self):
        self.log("total", self.total)


def test_a_tally_of_training_is_named_once(tmp_path):
    messages = said(tmp_path)
    warnings.simplefilter("always")
    tpu_trainer(tmp_path, max_epochs=2).fit(Tallying(), DataLoader(torch.arange(float(world_size()))))
    assert messages().count("`Tallying.total` covers only the rows that one rank has trained on") == 1


class Tokens(Pulled):
    """The recipe of the docs, where a label of -100 is no token."""

    def training_step(self, batch):
        is_token = batch != -100
        total = ((self.weight - batch).square() * is_token).sum()
        return total / self.all_gather(is_token.sum()).float().mean()


def test_a_mean_over_tokens_weighs_each_alike(tmp_path):
    rows = torch.tensor([[1.0, -100, -100], [2, 3, 6]] * (world_size() // 2))
    tpu_trainer(tmp_path, max_epochs=1).fit(model := Tokens(), DataLoader(rows))
    assert model.weight.item() == pytest.approx(0.1 * 2 * 3)


class NextFew:
    """Each epoch goes on where the last has ended, as gluonts' loaders do."""

    def __init__(self, count):
        self.count, self.batches = count, (torch.tensor([row, row + 1.0]) for row in range(0, 1000, 2))

    def __iter__(self):
        return itertools.islice(self.batches, self.count)


@pytest.mark.tpu("2x2", min_ranks=2)
def test_a_generator_that_two_ranks_of_a_process_share_loses_no_row(tmp_path):
    steps = trained_rows(tmp_path, NextFew(2 * world_size()), max_epochs=2)
    assert steps == _steps(range(8 * world_size()))
