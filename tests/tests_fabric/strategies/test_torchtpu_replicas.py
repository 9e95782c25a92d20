import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.torchtpu import ROWS, Tied


def _train(fabric, how):
    network, scale = Tied(), torch.ones(4, device=fabric.device, requires_grad=how == "outside")
    network[2].bias.requires_grad_(how != "unfrozen")
    model = fabric.setup(network)
    network[2].bias.requires_grad_(how not in ("unfrozen", "frozen"))
    optimizer = fabric.setup_optimizers(torch.optim.SGD([*model.parameters(), scale], lr=0.1, momentum=0.5))
    rows = fabric.to_device(ROWS[fabric.global_rank :: fabric.world_size])
    for step in range(3):
        optimizer.zero_grad()
        outputs = network[2](rows) if how == "called directly" else model(rows)
        fabric.backward((outputs * scale - rows).square().mean())
        if how == "unfrozen":
            network[2].bias.requires_grad_()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        elif step == 1:
            fabric.clip_gradients(model, optimizer, max_norm=0.1)
        optimizer.step()
    return [weight.detach().cpu() for weight in (*model.parameters(), scale)]


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("how", ["unfrozen", "frozen", "outside", "called directly"])
def test_gradients_are_averaged_however_the_module_is_used(how):
    ours = Fabric(accelerator="tpu").launch(_train, how)
    torch.testing.assert_close(ours, _train(Fabric(accelerator="cpu"), how))


def _two_backwards(fabric):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=1))
    output = model(fabric.to_device(torch.tensor([1.0 + 2 * (fabric.global_rank % 2)]))).sum()
    fabric.backward(output, retain_graph=True)
    output.backward()
    return set(fabric.all_gather(model.weight.grad).flatten().tolist())


@pytest.mark.tpu("2x1", min_ranks=2)
def test_every_backward_is_averaged():
    assert Fabric(accelerator="tpu").launch(_two_backwards) == {4}
