import warnings

import pytest
import torch
from torch.utils.data import DataLoader
from torchmetrics import SumMetric

from lightning.pytorch.strategies import XLAStrategy
from tests_pytorch.helpers.xla import Regression, cpu_trainer, note, notes, tpu_batches, tpu_trainer, world_size


class Counting(Regression):
    def __init__(self):
        super().__init__()
        self.totals = torch.nn.ModuleList(SumMetric() for _ in range(3))

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.totals[dataloader_idx].update(batch)
        self.log("total", self.totals[dataloader_idx])
        self.log("rows", float(len(batch)), reduce_fx="sum", sync_dist=True)
        self.log("mean", batch.mean(), on_step=True, on_epoch=True, sync_dist=True)
        self.log("smallest", batch.min(), reduce_fx="min", sync_dist=True)

    test_step = validation_step


def _loaders():
    """Rank 0 has one batch more than the others, then the only batch, then a larger one."""
    return [DataLoader(torch.arange(1.0, rows + 1), 2) for rows in (4 * world_size() + 1, 1, world_size() + 1)]


@pytest.mark.stock("only supports|counted twice")
@pytest.mark.tpu(permute_ranks=True, min_ranks=2)
def test_each_row_counts_once(tmp_path):
    trainer = tpu_trainer(tmp_path, strategy=XLAStrategy(pad_eval=False), max_epochs=2, num_sanity_val_steps=2)
    results = trainer.test(Counting(), _loaders(), verbose=False)
    trainer.fit(Counting(), tpu_batches(1), _loaders())
    expected = cpu_trainer(tmp_path).test(Counting(), _loaders(), verbose=False)
    assert results == [pytest.approx(loader) for loader in expected], "rows were counted twice"
    monitored = {name: trainer.callback_metrics[name].item() for loader in expected for name in loader}
    assert monitored == pytest.approx({name: value for loader in expected for name, value in loader.items()})


class CountsRows(Regression):
    def test_step(self, batch, batch_idx):
        self.log("rows", float(len(batch)), reduce_fx="sum", sync_dist=True)
        self.log("mean", batch.mean(), on_step=True, on_epoch=True, sync_dist=True)


@pytest.mark.stock("counted twice")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_logged_values_count_each_row_once(tmp_path):
    rows = 2 * world_size() + 1
    trainer = tpu_trainer(tmp_path, strategy=XLAStrategy(pad_eval=False))
    (result,) = trainer.test(CountsRows(), DataLoader(torch.arange(float(rows)), 2), verbose=False)
    assert result == pytest.approx({"rows": rows, "mean_epoch": (rows - 1) / 2}), "rows were counted twice"


class GathersEachStep(Regression):
    def test_step(self, batch, batch_idx):
        self.all_gather(batch)


@pytest.mark.stock("DID NOT RAISE")
@pytest.mark.tpu(min_ranks=2)
def test_collective_in_an_uneven_step_is_an_error(tmp_path):
    trainer = tpu_trainer(tmp_path, strategy=XLAStrategy(pad_eval=False))
    with pytest.raises(RuntimeError, match="all_gather, would hang here.*only some ranks have batch 1.*pad_eval=True"):
        trainer.test(GathersEachStep(), DataLoader(torch.arange(world_size() + 1.0)))


class NotesWarnings(Regression):
    def on_test_start(self):
        note(self.trainer.default_root_dir, "warnings", [str(warning.message) for warning in CAUGHT])

    def test_step(self, batch, batch_idx, dataloader_idx):
        pass


CAUGHT = []


@pytest.mark.stock("no warning")
@pytest.mark.tpu(min_ranks=2)
def test_padding_warns_once(tmp_path, monkeypatch):
    size = world_size()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        monkeypatch.setattr(warnings, "showwarning", lambda *args: CAUGHT.append(warnings.WarningMessage(*args)))
        loaders = [DataLoader(range(rows)) for rows in (size, size + 1, size + 2)]
        tpu_trainer(tmp_path, strategy=XLAStrategy(pad_eval=True)).test(NotesWarnings(), loaders, verbose=False)
    found = [message for message in notes(tmp_path, "warnings")[0] if "pad_eval=False" in message]
    assert len(found) == 1, "no warning"
    assert f"The {size + 1} rows of this dataset count as {2 * size}" in found[0]
