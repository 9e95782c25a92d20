import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from tests_fabric.helpers.batches import Counting
from tests_fabric.helpers.xla import on_every_rank, world_size


@pytest.mark.stock("one giant graph")
@pytest.mark.tpu
def test_evaluation_on_one_device_compiles_once():
    import torch_xla.debug.metrics as counters

    fabric = Fabric(accelerator="tpu", devices=1)
    model = fabric.setup(torch.nn.Linear(2, 1))
    compilations = []
    for batches in (5, 50):
        total = torch.zeros(()).to(fabric.device)
        with torch.no_grad():
            for batch in fabric.setup_dataloaders(DataLoader(torch.ones(batches, 2))):
                total = total + model(batch).sum()
        assert total.item() == pytest.approx(batches * (model.weight.cpu().sum() + model.bias.cpu()).item(), abs=0.5)
        compilations.append(counters.metric_data("CompileTime")[0])
    assert compilations[0] == compilations[1], "one giant graph"


@pytest.mark.tpu("2x1")
def test_loader_on_one_device_keeps_its_state(tmp_path):
    fabric = Fabric(accelerator="tpu", devices=1)
    first, second = fabric.setup_dataloaders(Counting(4), Counting(4))
    next(iter(first))
    fabric.save(tmp_path / "a.ckpt", {"loader": first})
    fabric.load(tmp_path / "a.ckpt", {"loader": second})
    assert [batch.item() for batch in second] == [1, 2, 3]


def _broadcast_decision(fabric):
    import torch_xla.core.xla_model as xm
    import torch_xla.debug.metrics as counters

    counts = []
    for _ in range(2):
        decision = fabric.broadcast(fabric.global_rank == 1, src=1)
        xm.wait_device_ops()
        counts.append(counters.metric_data("ExecuteTime")[0])
    return decision, counts[1] - counts[0]


@pytest.mark.emulated("2x1")
@pytest.mark.parametrize("strategy", ["xla", "xla_fsdp"])
def test_decision_costs_no_graph(strategy, tmp_path):
    assert on_every_rank(_broadcast_decision, tmp_path, strategy=strategy) == [(True, 0)] * world_size()
