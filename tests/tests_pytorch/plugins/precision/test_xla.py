import os

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch.plugins import XLAPrecision
from tests_pytorch.helpers.xla import Regression, points, tpu_batches, tpu_trainer, world_size


@pytest.mark.stock("'bf16-mixed'.*is not supported")
@pytest.mark.tpu
def test_precision_input_validation():
    assert XLAPrecision("bf16-mixed").precision == "bf16-mixed"
    with pytest.raises(ValueError, match="'64-true'.* is not supported in XLA. Choose one of"):
        XLAPrecision("64-true")


@pytest.mark.stock("XLA_USE_")
@pytest.mark.tpu
def test_teardown():
    before = set(os.environ)
    plugin = XLAPrecision("bf16-true")
    assert set(os.environ) == before, set(os.environ) - before
    plugin.teardown()


class LogTypes(Regression):
    def training_step(self, batch, batch_idx):
        output = self.layer(batch[0])
        self.log("eps", torch.finfo(output.dtype).eps)
        self.log("float32_is_exact", (torch.ones(2, dtype=torch.float32).to(self.device) + 2**-12).sum() - 2)
        return super().training_step(batch, batch_idx)


def _fit(folder, precision, **options):
    model, trainer = LogTypes(), tpu_trainer(folder, precision=precision, max_epochs=1, **options)
    trainer.fit(model, tpu_batches(10))
    return model, trainer.callback_metrics


@pytest.mark.stock("is not supported in XLA")
@pytest.mark.tpu
def test_mixed_precision_trains(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/17927."""
    with pytest.warns(UserWarning, match="runs as `precision='bf16-mixed'`"):
        model, metrics = _fit(tmp_path, "16-mixed")
    assert metrics["eps"] == torch.finfo(torch.bfloat16).eps
    assert model.layer.weight.dtype == torch.float32
    assert model.loss(points(100).tensors) < 0.25 * Regression().loss(points(100).tensors)


@pytest.mark.stock("wrong type")
@pytest.mark.tpu
def test_one_trainer_does_not_affect_the_next(tmp_path):
    for precision, dtype in (("bf16-true", torch.bfloat16), ("16-true", torch.float16), ("32-true", torch.float32)):
        model, metrics = _fit(tmp_path, precision, devices=1)
        assert (model.layer.weight.dtype, metrics["eps"]) == (dtype, torch.finfo(dtype).eps), "wrong type"
        assert metrics["float32_is_exact"] == 2**-11


class LogConstants(Regression):
    def validation_step(self, batch, batch_idx):
        self.log("mean", 0.9123, sync_dist=True)
        self.log("rows", float(len(batch[0])), reduce_fx="sum", sync_dist=True)


@pytest.mark.stock("accumulated in bfloat16")
@pytest.mark.tpu("2x1")
def test_logged_values_accumulate_in_float32(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/18172."""
    loader = DataLoader(points(300 * world_size()), batch_size=1)
    (result,) = tpu_trainer(tmp_path, precision="bf16-true").validate(LogConstants(), loader, verbose=False)
    assert result == {"mean": pytest.approx(0.9123, abs=1e-4), "rows": 300 * world_size()}, "accumulated in bfloat16"
