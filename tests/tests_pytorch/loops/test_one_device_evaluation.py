"""With no option set, the end hooks of validation and testing find what one device would have left."""

import gc
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics import CatMetric, MeanSquaredError, MetricCollection, PearsonCorrCoef, SumMetric

from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.one_device import said
from tests_pytorch.helpers.xla import cpu_trainer, note, notes, read_rows, tpu_trainer, world_size

pytestmark = pytest.mark.tpu("2x1", min_ranks=2)


class Meter:
    def __init__(self):
        self.values, self.total = [], 0

    def add(self, value):
        self.total += value


class Collecting(LightningModule):
    """A subclass has ``collect(batch, index)``, and ``result()`` for the end hook."""

    def __init__(self):
        super().__init__()
        self.rows, self.table, self.value, self.meter = [], defaultdict(list), None, Meter()
        self.count, self.array, self.seen, self.dice = 0, np.zeros(2), set(), random.Random(0)
        self.register_buffer("sum", torch.zeros(()))

    def test_step(self, batch, batch_idx):
        with open(f"{self.trainer.default_root_dir}/steps", "a") as file:
            print(batch_idx, file=file)
        self.log("mean", batch.mean())
        self.collect(batch, batch_idx)

    def on_test_epoch_end(self):
        self.found = self.result()
        if self.device.type != "cpu":
            note(self.trainer.default_root_dir, "found", self.found)


def _case(collect, result, base=Collecting):
    return type(collect.__name__, (base,), {"collect": collect, "result": result})


def appends(self, batch, index):
    self.rows.append({"rows": batch, "index": index})
    self.meter.values += batch.tolist()


def appends_by_key(self, batch, index):
    self.table[index % 3].append(batch.sum().item())
    self.table.setdefault(f"batch {index}", {})["size"] = len(batch)


def overwrites(self, batch, index):
    self.value = batch * 2
    self.count = len(batch)
    self.rows.append(self.value.tolist())
    if index == 1:
        self.sample = batch.tolist()


def caches(self, batch, index):
    if self.value is None:
        self.value = torch.ones(1, device=self.device)
    self.rows.append((batch + self.value).tolist())


def counts(self, batch, index):
    self.count += len(batch)
    self.rows.append(index)


def counts_late(self, batch, index):
    self.rows.append(index)
    if index > world_size():
        self.meter.add(index)


def keeps_the_largest(self, batch, index):
    self.count = max(self.count, 10 - abs(index - 1))


def sums_in_place(self, batch, index):
    self.sum.add_(batch.sum())


def fills_arrays_and_sets(self, batch, index):
    self.array[index % 2] += 1
    self.seen.add(index)


def counts_by_key(self, batch, index):
    self.table[len(batch)] = self.table.get(len(batch), 0) + 1


def keeps_a_few(self, batch, index):
    if len(self.rows) < 3:
        self.rows.append(index)


def reads_the_list_so_far(self, batch, index):
    self.rows.append(batch.sum().item())
    self.log("running", np.mean(self.rows))


def builds_on_the_last_item(self, batch, index):
    self.rows.append(index + self.rows[-1] if index else 1)


def starts_in_the_first_step(self, batch, index):
    if index == 0:
        self.late = []
    self.late.append(index)


def draws_from_its_own_generator(self, batch, index):
    self.rows.append(self.dice.random())


def gathers_in_the_step(self, batch, index):
    rows = self.all_gather(batch).view(self.trainer.world_size, -1)[self.global_rank]
    if self.trainer.is_global_zero:
        self.count += rows.numel()


def reduces_in_the_step(self, batch, index):
    total = batch.sum()
    if dist.is_initialized():
        dist.all_reduce(total)
    self.rows.append(total.item())


SPREAD = [
    _case(appends, lambda self: (torch.cat([row["rows"] + self.sum for row in self.rows]).tolist(), self.meter.values)),
    _case(appends_by_key, lambda self: list(self.table.items())),
    _case(overwrites, lambda self: (self.value.tolist(), self.count, self.rows, self.sample)),
    _case(caches, lambda self: self.rows),
]
WHOLE = [
    _case(counts, lambda self: (self.count, self.rows)),
    _case(counts_late, lambda self: (self.meter.total, self.rows)),
    _case(keeps_the_largest, lambda self: self.count),
    _case(sums_in_place, lambda self: self.sum.item()),
    _case(fills_arrays_and_sets, lambda self: (self.array.tolist(), self.seen)),
    _case(counts_by_key, lambda self: dict(self.table)),
    _case(keeps_a_few, lambda self: self.rows),
    _case(reads_the_list_so_far, lambda self: self.rows),
    _case(builds_on_the_last_item, lambda self: self.rows),
    _case(starts_in_the_first_step, lambda self: self.late),
    _case(draws_from_its_own_generator, lambda self: self.rows),
    _case(gathers_in_the_step, lambda self: self.trainer.strategy.broadcast(self.count)),
    _case(reduces_in_the_step, lambda self: self.rows),
]


def _compare(model_class, folder, loaders=None):
    """Returns how often each batch has run."""
    loaders = loaders or (lambda: DataLoader(torch.arange(6.0 * world_size() + 1), 2))
    results = tpu_trainer(folder).test(model := model_class(), loaders(), verbose=False)
    runs = Counter((folder / "steps").read_text().split())
    expected_results = cpu_trainer(folder).test(expected := model_class(), loaders(), verbose=False)
    assert list(notes(folder, "found").values()) == [expected.found] * world_size()
    assert model.found == expected.found
    assert results == [pytest.approx(each) for each in expected_results]
    return runs


@pytest.mark.parametrize("model_class", SPREAD, ids=lambda cls: cls.__name__)
def test_what_can_be_merged_keeps_the_speed_of_all_cores(model_class, tmp_path):
    messages = said(tmp_path)
    assert set(_compare(model_class, tmp_path).values()) == {1}
    assert "runs all test batches" not in messages()


@pytest.mark.parametrize("model_class", WHOLE, ids=lambda cls: cls.__name__)
def test_anything_else_runs_on_every_rank_and_says_why(model_class, tmp_path):
    messages = said(tmp_path)
    _compare(model_class, tmp_path)
    assert messages().count(f"Each of the {world_size()} ranks runs all test batches, since") == 1


class Long(Collecting):
    def collect(self, batch, index):
        self.rows.append(batch * 2)
        self.table[index % 3].append(batch.sum())
        self.table[f"batch {index}"] = [index] if index % 2 else index
        self.log("first", batch[0], on_step=True)
        if index == 300 * world_size() and not batch.is_cpu:
            alive = sum(type(each) is torch.Tensor and each.device == self.device for each in gc.get_objects())
            note(self.trainer.default_root_dir, "alive", alive)

    def result(self):
        table = [(key, torch.tensor(value).tolist()) for key, value in self.table.items()]
        return [row.tolist() for row in self.rows], table


def test_a_long_evaluation_keeps_its_order_and_few_tensors_on_the_device(tmp_path):
    loader, found = DataLoader(torch.arange(600.0 * world_size() + 3), 2), []
    for name, make in (("ours", tpu_trainer), ("cpu", cpu_trainer)):
        make(tmp_path, logger=CSVLogger(tmp_path, name, version="")).test(model := Long(), loader, verbose=False)
        found.append((model.found, read_rows(tmp_path / name / "metrics.csv")[:-1]))
    assert found[0] == found[1]
    assert max(notes(tmp_path, "alive").values()) < 300


def _changed_before_joining(self):
    parts = [row["rows"] for row in self.rows[:4]]
    before = torch.cat(parts)
    before.mul_(2)
    parts[1][0] = -1
    parts[2].data.add_(5)
    found = [torch.stack([part], dim=1) for part in parts]
    doubled = torch.compile(lambda: torch.cat(parts[3:]) * 2, backend="eager")()
    assert {each.device for each in (before, doubled, *found)} == {self.sum.device}
    return [each.cpu().tolist() for each in (before, doubled, *found, *parts)]


def _joins_and_counts(self):
    import torch_xla.debug.metrics as counters

    counters.clear_all()
    rows = torch.cat([row["rows"] for row in self.rows]).tolist(), [row["rows"].cpu().tolist() for row in self.rows]
    return rows, counters.metric_data("CompileTime")


def test_joining_a_list_in_an_end_hook_compiles_nothing(tmp_path):
    _compare(_case(appends, _joins_and_counts), tmp_path)


def test_an_end_hook_may_change_what_it_joins(tmp_path):
    _compare(_case(lambda self, batch, _: self.rows.append({"rows": batch + 1}), _changed_before_joining), tmp_path)


def _as_with_ddp(self):
    rows = torch.cat([row["rows"] for row in self.rows])
    total, parts, best = rows.sum(), [rows.tolist()], [None]
    if dist.is_initialized():
        dist.all_reduce(total)
        dist.all_gather_object(parts := [None] * dist.get_world_size(), rows.tolist())
    if self.trainer.is_global_zero:
        best = [rows.max().item()]
        with open(f"{self.trainer.default_root_dir}/{self.device.type}", "x"):
            pass
    if dist.is_initialized():
        dist.broadcast_object_list(best)
    self.log("rows", float(len(rows)), reduce_fx="sum", sync_dist=True)
    return self.all_gather(rows).flatten().tolist(), total.item() / self.trainer.world_size, parts, best


def test_an_end_hook_that_gathers_counts_nothing_twice(tmp_path):
    assert set(_compare(_case(appends, _as_with_ddp), tmp_path).values()) == {1}


class OwnSampler(Collecting):
    def test_dataloader(self):
        rows = torch.arange(5.0 * world_size() + 1)
        return DataLoader(rows, 2, sampler=DistributedSampler(rows, self.trainer.world_size, self.global_rank, False))


def sums(self, batch, index):
    self.count += batch.sum().item()


@pytest.mark.parametrize("collect", [appends, sums])
def test_a_distributed_sampler_counts_nothing_twice(collect, tmp_path):
    def result(self):
        return self.meter.values, self.trainer.strategy.reduce(torch.tensor(self.count), reduce_op="sum").item()

    _compare(_case(collect, result, OwnSampler), tmp_path, lambda: None)


class Shuffled(LightningModule):
    def predict_dataloader(self):
        rows = torch.arange(5.0 * world_size() + 1)
        return DataLoader(
            rows, batch_size=2, sampler=DistributedSampler(rows, self.trainer.world_size, self.global_rank)
        )

    def test_dataloader(self):
        loader = self.predict_dataloader()
        return DataLoader(loader.dataset, batch_sampler=loader.batch_sampler)

    def test_step(self, batch):
        self.log_dict({"rows": batch.sum(), "first rows": batch[0]}, reduce_fx="sum")

    def predict_step(self, batch):
        return batch.tolist()


@pytest.mark.parametrize("injects", [True, False])
@pytest.mark.parametrize("stage", ["test", "predict"])
def test_a_distributed_sampler_gives_the_batches_of_one_device(stage, injects, tmp_path):
    trainers = (make(tmp_path, use_distributed_sampler=injects) for make in (tpu_trainer, cpu_trainer))
    found, expected = (getattr(trainer, stage)(Shuffled()) for trainer in trainers)
    assert found == expected


class WithMetrics(Collecting):
    def __init__(self):
        super().__init__()
        self.order, self.correlation, self.at_the_end = CatMetric("disable"), PearsonCorrCoef(), SumMetric("disable")
        self.errors = MetricCollection({"squared": MeanSquaredError(), "root": MeanSquaredError(squared=False)})

    def collect(self, batch, index):
        self.order(batch)
        self.correlation.update(batch, batch.sin())
        self.errors.update(batch, batch.sin())
        self.log_dict({**self.errors, "correlation": self.correlation})
        self.rows.append(batch)

    def result(self):
        self.at_the_end.update(torch.cat(self.rows))
        new = SumMetric("disable").to(self.device)
        new.update(torch.cat(self.rows))
        return self.order.compute().tolist(), self.at_the_end.compute().item(), new.compute().item()


class WithMetricsAndCount(WithMetrics):
    def collect(self, batch, index):
        super().collect(batch, index)
        self.count += 1


@pytest.mark.parametrize("rows", [3, 13])
@pytest.mark.parametrize("model_class", [WithMetrics, WithMetricsAndCount])
def test_torchmetrics_count_each_row_once(model_class, rows, tmp_path):
    _compare(model_class, tmp_path, lambda: DataLoader(torch.arange(float(rows)), 3))


class GathersAMetric(Collecting):
    def __init__(self):
        super().__init__()
        self.total = SumMetric("disable")

    def collect(self, batch, index):
        self.total.update(batch)

    def result(self):
        return [self.all_gather(value).sum().item() for value in (self.total.sum_value, self.total.compute())]


def test_a_gather_of_a_metric_counts_nothing_twice(tmp_path):
    _compare(GathersAMetric, tmp_path)


class LogsSteps(LightningModule):
    def test_step(self, batch, batch_idx, dataloader_idx):
        self.log("mean", batch.mean(), on_step=True)
        if batch_idx % 2:
            self.log("odd", batch.max(), on_step=True, reduce_fx="max")


def test_step_rows_and_limits_are_those_of_one_device(tmp_path):
    loaders = [DataLoader(torch.arange(float(rows)), 2) for rows in (1, 99, 2 * world_size() + 1)]
    for name, make in (("ours", tpu_trainer), ("cpu", cpu_trainer)):
        logger = CSVLogger(tmp_path, name, version="")
        make(tmp_path, logger=logger, limit_test_batches=world_size() + 3).test(LogsSteps(), loaders, verbose=False)
    assert read_rows(tmp_path / "ours/metrics.csv") == read_rows(tmp_path / "cpu/metrics.csv")


def test_a_loader_that_is_left_whole_counts_once(tmp_path):
    model = SPREAD[0]()
    tpu_trainer(tmp_path, use_distributed_sampler=False).test(model, DataLoader(torch.arange(3.0)), verbose=False)
    assert model.found[1] == [0, 1, 2]
