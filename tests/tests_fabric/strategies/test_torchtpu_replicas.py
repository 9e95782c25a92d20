import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.torchtpu import ROWS, Tied


def _train(fabric, how):
    network, scale = Tied(), torch.ones(4, device=fabric.device, requires_grad=how == "outside")
    network[2].bias.requires_grad_(how != "unfrozen")
    model = fabric.setup(network)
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
@pytest.mark.parametrize("how", ["unfrozen", "outside", "called directly"])
def test_gradients_that_ddp_leaves_out_are_averaged(how):
    ours = Fabric(accelerator="tpu").launch(_train, how)
    torch.testing.assert_close(ours, _train(Fabric(accelerator="cpu"), how))


def _unfreeze_on_one_rank(fabric):
    network = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
    model = fabric.setup(torch.nn.Sequential(network[0], network[1:].requires_grad_(False)))
    network[1].requires_grad_()
    network[2].bias.requires_grad_(fabric.is_global_zero)
    fabric.backward(model(fabric.to_device(ROWS)).sum())


@pytest.mark.tpu("2x1", min_ranks=2)
def test_a_weight_that_one_rank_unfreezes_is_named():
    with pytest.raises(RuntimeError, match="'1.2.bias' of Sequential is trainable on some ranks only"):
        Fabric(accelerator="tpu").launch(_unfreeze_on_one_rank)
