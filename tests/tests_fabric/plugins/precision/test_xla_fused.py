import pytest
import torch

from lightning.fabric import Fabric


def _train(accelerator, optimizer_class):
    fabric = Fabric(accelerator=accelerator, devices=1)
    torch.manual_seed(0)
    layer = torch.nn.Linear(2, 1).to(fabric.device)
    layer, optimizer = fabric.setup(layer, optimizer_class(layer.parameters(), lr=0.1, fused=True))
    for _ in range(2):
        fabric.backward(layer(torch.ones(2).to(fabric.device)).square().sum())
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state_dict()["param_groups"][0]["fused"] is True
    return layer.weight.detach().cpu()


@pytest.mark.stock("`fused=True` requires")
@pytest.mark.tpu
def test_fused_optimizers_train_as_on_the_cpu():
    for optimizer_class in (torch.optim.AdamW, torch.optim.SGD):
        torch.testing.assert_close(_train("tpu", optimizer_class), _train("cpu", optimizer_class))
