import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank, world_size


def _train(fabric):
    weights = []
    for order in ("optimizer first", "built first", "module first"):
        layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(layer.weight)
        if order == "module first":
            layer = fabric.setup_module(layer)
        optimizer = torch.optim.SGD(layer.parameters(), lr=1)
        if order == "built first":
            layer = fabric.setup_module(layer)
        optimizer = fabric.setup_optimizers(optimizer)
        if order == "optimizer first":
            layer = fabric.setup_module(layer)
        fabric.backward(layer(torch.tensor([float(fabric.global_rank)]).to(fabric.device)).sum())
        optimizer.step()
        weights.append(layer.weight.item())
    with pytest.raises(ValueError, match="only once"):
        fabric.setup_optimizers(optimizer)
    with pytest.raises(ValueError, match="at least one"):
        fabric.setup_optimizers()
    return weights


@pytest.mark.stock("set up jointly")
@pytest.mark.tpu
def test_module_and_optimizer_can_be_set_up_in_any_order(tmp_path):
    assert on_every_rank(_train, tmp_path) == [[(1 - world_size()) / 2] * 3] * world_size()
