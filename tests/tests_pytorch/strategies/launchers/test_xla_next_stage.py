"""Whatever a stage has done, and however it has ended, the next one runs and gives one device's result."""

import os
import signal
import time

import pytest
import torch
from torch import nn
from torchmetrics import CatMetric, MeanMetric, MetricCollection, SumMetric
from torchmetrics.classification import BinaryPrecision, BinaryRecall

from lightning.pytorch import Callback, LightningDataModule
from tests_pytorch.helpers.xla import Regression, cpu_trainer, tpu_batches, tpu_trainer, world_size


class Failing(Regression):
    def __init__(self, event):
        super().__init__()
        self.event, self.main_pid, self.mean = event, os.getpid(), MeanMetric()

    def on_train_batch_start(self, batch, batch_idx):
        self.where = self.device
        if batch_idx == 1 and self.event == "error":
            raise ValueError("a pruned trial")
        if batch_idx == 1 and self.event == "Ctrl-C" and self.global_rank == 0:
            os.kill(self.main_pid, signal.SIGINT)
            time.sleep(0.5)


@pytest.mark.tpu("2x1", min_ranks=2)
def test_fit_runs_after_an_error_and_after_ctrl_c(tmp_path):
    for event, error in (("error", ValueError), ("Ctrl-C", SystemExit)):
        with pytest.raises(error):
            tpu_trainer(tmp_path, max_epochs=1).fit(model := Failing(event), tpu_batches(50))
        assert (model.where.type, model.mean.device.type) == ("cpu", "cpu")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    model.event, trainer = None, tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(model, tpu_batches(2))
    assert trainer.global_step == 2


class Counter(Callback):
    def __init__(self):
        self.rows = SumMetric()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.rows.update(len(batch[0]))


class Measuring(Regression):
    def __init__(self):
        super().__init__()
        self.targets, self.scores = (
            CatMetric(nan_strategy="disable"),
            MetricCollection([BinaryPrecision(), BinaryRecall()]),
        )

    def on_train_batch_start(self, batch, batch_idx):
        self.targets.update(batch[1].flatten())
        self.scores.update((batch[0][:, 0] > 0).int(), (batch[1][:, 0] > 0).int())


@pytest.mark.tpu("2x1", min_ranks=2)
def test_torchmetrics_come_back_with_all_rows_and_count_them_once(tmp_path):
    def measure(make_trainer):
        model, counter, found = Measuring(), Counter(), []
        for steps in (3, 2):
            make_trainer(tmp_path, max_epochs=1, callbacks=counter).fit(model, tpu_batches(steps))
            found.append((counter.rows.compute(), model.targets.compute().sort().values, model.scores.compute()))
        return found

    torch.testing.assert_close(measure(tpu_trainer), measure(cpu_trainer))


class Shares(LightningDataModule):
    is_set_up = False

    def setup(self, stage):
        if not self.is_set_up:
            self.numbers = {"own": list(range(16))[self.trainer.global_rank :: self.trainer.world_size]}
            self.is_set_up = True

    def test_dataloader(self):
        return tpu_batches(1)


class Sharing(Regression):
    def __init__(self):
        super().__init__()
        self.share, self.sums = None, []

    def setup(self, stage):
        if self.share is None:
            self.share = torch.arange(16.0).chunk(self.trainer.world_size)[self.global_rank]
        own = torch.tensor([self.share.sum(), sum(self.trainer.datamodule.numbers["own"])])
        self.sums.append(self.all_gather(own).reshape(-1, 2).sum(0).tolist())


@pytest.mark.tpu("2x2", min_ranks=2)
def test_no_stage_gives_one_ranks_share_to_all(tmp_path):
    model, data = Sharing(), Shares()
    for make_trainer in (tpu_trainer, tpu_trainer, tpu_trainer, cpu_trainer):
        make_trainer(tmp_path).test(model, data, verbose=False)
    assert model.sums == [[120, 120]] * 4


class NewHead(Regression):
    def setup(self, stage):
        self.layer.bias = nn.Parameter(torch.ones(1))
        self.layer.to(self.device)


@pytest.mark.tpu("2x1")
def test_a_replaced_parameter_leaves_the_old_one_alone(tmp_path):
    model = NewHead()
    weight, bias = model.layer.weight, model.layer.bias
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(1))
    assert (bias.item(), model.layer.bias.item() > 0.1) == (0, True)
    assert model.layer.weight is weight


class LoneReader(Regression):
    def training_step(self, batch, batch_idx):
        rows, count = self.all_gather(batch[1]), torch.ones_like(batch[1]).sum(0)
        torch.distributed.all_reduce(count)
        if self.global_rank == 0:
            self.found = len(torch.unique(rows)), count.median().item()
        return super().training_step(batch, batch_idx)


@pytest.mark.tpu("2x1", min_ranks=2)
def test_one_rank_alone_reads_what_was_gathered(tmp_path):
    tpu_trainer(tmp_path, max_epochs=1).fit(model := LoneReader(), tpu_batches(4))
    assert model.found == (2 * world_size(), 2 * world_size())
