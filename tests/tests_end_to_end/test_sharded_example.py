"""examples/sharded.py, with the real pretrained model cut to two layers."""

import importlib

import pytest
import torch

from support.commands import ROOT
from support.downloads import download
from tests_fabric.helpers.slowness import catch_slowness
from tests_pytorch.helpers.xla import cpu_trainer, read_rows


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    download((module := importlib.import_module("sharded")).MODEL)
    return module


@pytest.mark.tpu("2x1")
def test_it_learns_sharded_and_its_checkpoint_loads_on_a_cpu(example, tmp_path):
    take = catch_slowness(tmp_path)
    trainer = example.main(["--layers=2", "--steps=6", "--batch-size=4", "--lr=0.001"])
    losses = [float(row["train_loss"]) for row in read_rows(f"{trainer.log_dir}/metrics.csv") if row["train_loss"]]
    assert len(losses) == 6
    assert losses[-1] < losses[0] / 2
    assert take() == []

    model = example.Decoder.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(model.state_dict(), trainer.lightning_module.state_dict())
    assert model.network.lm_head.weight is model.network.model.embed_tokens.weight
    (scores,) = cpu_trainer(tmp_path).validate(model, torch.utils.data.DataLoader(example.sums(4), 4))
    assert scores["val_loss"] < losses[0] / 2
