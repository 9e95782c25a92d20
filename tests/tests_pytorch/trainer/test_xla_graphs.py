from datetime import timedelta

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.xla import Regression, note, notes, points, read_rows, tpu_batches, tpu_trainer, world_size


def _count(name):
    import torch_xla.debug.metrics as counters

    return (counters.metric_data(name) or [0])[0]


class Counts(Callback):
    """Notes the process's counters per rank, at points where all of its ranks have caught up."""

    def __init__(self):
        self.series = []

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        import torch_xla.core.xla_model as xm
        import torch_xla.runtime as xr

        xm.wait_device_ops()
        trainer.strategy.broadcast(True)
        ranks = xr.addressable_device_count()
        self.series.append([_count(name) / ranks for name in ("ExecuteTime", "TransferFromDeviceTime", "CompileTime")])
        note(trainer.default_root_dir, "counts", self.series)
        trainer.strategy.broadcast(True)


def _per_step(folder, column, first=3):
    series = [row[column] for row in notes(folder, "counts")[0][first:]]
    return [after - before for before, after in zip(series, series[1:])]


class TenMetrics(Regression):
    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        numbers = (torch.arange(10.0) + self.global_rank + batch_idx).to(self.device)  # as data, for one graph on all
        for index in range(10):
            self.log(f"m{index}", loss * 0 + numbers[index], sync_dist=True, prog_bar=True)
        return loss


@pytest.mark.stock("graphs per step")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("bar", [True, False])
def test_one_graph_and_at_most_one_read_per_step(bar, tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/20665 and issues/15743."""
    logger = CSVLogger(tmp_path)
    callbacks = [Counts(), *([TQDMProgressBar()] if bar else [])]
    options = {"enable_progress_bar": bar, "log_every_n_steps": 5, "max_epochs": 1}
    trainer = tpu_trainer(tmp_path, logger=logger, callbacks=callbacks, **options)
    trainer.fit(TenMetrics(), tpu_batches(11))
    assert _per_step(tmp_path, 0) == [1] * 7, f"graphs per step: {_per_step(tmp_path, 0)}"
    reads = _per_step(tmp_path, 1)
    assert max(reads) <= 1
    assert bar or [step for step, count in enumerate(reads, 3) if count] == [4, 9]

    offset = (world_size() - 1) / 2
    rows = read_rows(f"{logger.log_dir}/metrics.csv")
    assert [(row["step"], float(row["m3"])) for row in rows] == [("4", offset + 7), ("9", offset + 12)]
    assert trainer.callback_metrics["m3"] == trainer.progress_bar_metrics["m3"] == offset + 13
    assert type(trainer.progress_bar_metrics["m3"]) is float


class ReadsAlone(TenMetrics):
    def on_after_backward(self):
        if self.trainer.is_global_zero:
            assert self.trainer.callback_metrics["m0"].item() % 1 == 0.5


@pytest.mark.tpu(min_ranks=2)
def test_one_rank_can_read_a_synced_value_within_the_step(tmp_path):
    trainer = tpu_trainer(tmp_path, max_epochs=1, accumulate_grad_batches=2, max_time="00:01:00:00")
    trainer.fit(ReadsAlone(), tpu_batches(4))
    assert trainer.global_step == 2


@pytest.mark.stock("graphs per step")
@pytest.mark.tpu("2x1")
def test_time_limits_cost_no_graph(tmp_path):
    checkpoint = ModelCheckpoint(train_time_interval=timedelta(hours=1))
    options = {"max_time": timedelta(hours=1), "max_epochs": 1, "enable_checkpointing": True}
    tpu_trainer(tmp_path, callbacks=[Counts(), checkpoint], **options).fit(Regression(), tpu_batches(8))
    assert (_per_step(tmp_path, 0), _per_step(tmp_path, 1)) == ([1] * 4, [0] * 4), "graphs per step"


class NoteLastStep(Callback):
    def on_train_end(self, trainer, pl_module):
        note(trainer.default_root_dir, "step", trainer.global_step)


@pytest.mark.tpu
def test_all_ranks_stop_together_at_max_time(tmp_path):
    tpu_trainer(tmp_path, callbacks=NoteLastStep(), max_time=timedelta(seconds=3)).fit(Regression(), tpu_batches(50))
    steps = list(notes(tmp_path, "step").values())
    assert steps == [steps[0]] * world_size()


class Worsens(Regression):
    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch) * 0 + abs(self.current_epoch - 2.5), sync_dist=True)

    def on_train_epoch_end(self):
        self.trainer.strategy.broadcast("x" * 10**self.current_epoch)


@pytest.mark.stock("compilations")
@pytest.mark.tpu("2x1")
def test_nothing_compiles_after_the_second_epoch(tmp_path):
    callbacks = [Counts(), EarlyStopping("val_loss", patience=9), ModelCheckpoint(monitor="val_loss", save_top_k=2)]
    trainer = tpu_trainer(tmp_path, callbacks=callbacks, max_epochs=7, enable_checkpointing=True)
    trainer.fit(Worsens(), tpu_batches(2), tpu_batches(2))
    assert not any(_per_step(tmp_path, 2, first=4)), f"compilations: {_per_step(tmp_path, 2, first=4)}"


@pytest.mark.stock("one giant graph")
@pytest.mark.tpu
def test_one_device_compiles_the_same_for_any_number_of_batches(tmp_path):
    compilations = []
    for batches in (4, 40):
        for stage in ("validate", "test", "predict"):
            getattr(tpu_trainer(tmp_path, devices=1), stage)(Regression(), DataLoader(points(batches)))
        compilations.append(_count("CompileTime"))
    assert compilations[0] == compilations[1], "one giant graph"
