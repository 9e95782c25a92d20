"""What a script for torch_xla, or one that shards its model, gives on TorchTPU."""

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from lightning.fabric import plugins as fabric_plugins
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.plugins import XLAPrecision
from lightning.pytorch.strategies import ModelParallelStrategy
from tests_fabric.helpers.torchtpu import ROWS, Tied, as_ranks
from tests_pytorch.helpers.torchtpu import TiedModule, fit
from tests_pytorch.helpers.xla import BARE


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("precision", ["32-true", "bf16-true", "bf16-mixed"])
def test_the_precision_plugin_of_torch_xla_means_its_precision(precision, tmp_path):
    fit(model := TiedModule(), tmp_path, plugins=XLAPrecision(precision))
    fit(expected := TiedModule(), tmp_path, precision=precision)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    fabric = Fabric(accelerator="tpu", plugins=fabric_plugins.XLAPrecision(precision))
    assert fabric.strategy.precision.precision == precision


class Sharded(TiedModule):
    def configure_model(self):
        from torch.distributed.fsdp import FSDPModule, fully_shard

        mesh = self.device_mesh["data_parallel"]
        if mesh.size() > 1 and not isinstance(self.network, FSDPModule):
            fully_shard(self.network, mesh=mesh)

    def predict_step(self, batch):
        return self.network(batch)

    def test_step(self, batch):
        self.log("total", self.network(batch).sum(), reduce_fx="sum")


class Appends(BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, indices, *_):
        with open("written", "a") as file:
            print(*indices, file=file)


def _run(data_parallel_size):
    strategy = ModelParallelStrategy(data_parallel_size, 2 // data_parallel_size)
    trainer = Trainer(accelerator="tpu", devices=2, strategy=strategy, callbacks=Appends("batch"), **BARE)
    model, loader = Sharded(), DataLoader(ROWS[:7], batch_size=2)
    predictions = trainer.predict(model, loader, return_predictions=True)
    return torch.cat(predictions), trainer.test(model, loader, verbose=False)[0]["total"]


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("data_parallel_size", [2, 1])
def test_a_sharded_model_predicts_and_tests_each_row_once(data_parallel_size, tmp_path):
    ranks, expected = as_ranks(2, _run, data_parallel_size), Tied()(ROWS[:7]).detach()
    torch.testing.assert_close(ranks, [(expected, expected.sum().item())] * 2, atol=1e-5, rtol=0)
    assert (tmp_path / "written").read_text().split() == list("0123456")
