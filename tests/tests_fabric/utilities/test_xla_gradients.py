import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import world_size

REDUCTIONS = []  # the rank of each call


def _clipped_update(fabric, method):
    layer = torch.nn.Linear(fabric.world_size, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    layer, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=1))
    own_direction = torch.eye(fabric.world_size)[fabric.global_rank].to(fabric.device) * fabric.world_size
    for is_last in (False, True):
        with fabric.no_backward_sync(layer, enabled=not is_last):
            loss = layer(own_direction).sum()
            loss.backward() if method == "torch" else fabric.backward(loss)
    if method == "torch":
        torch.nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
    else:
        fabric.clip_gradients(layer, optimizer, **{method: 0.1})
    optimizer.step()
    return layer.weight.detach(), REDUCTIONS.count(fabric.global_rank)


@pytest.mark.stock("clipped before")
@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("method", ["max_norm", "clip_val", "torch"])
def test_clipping_acts_on_the_averaged_gradient(method, monkeypatch):
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    reduce = xm.reduce_gradients

    def counted(*args, **kwargs):
        REDUCTIONS.append(xr.global_ordinal())
        reduce(*args, **kwargs)

    monkeypatch.setattr(xm, "reduce_gradients", counted)
    weight, reductions = Fabric(accelerator="tpu", devices="auto").launch(_clipped_update, method)
    expected = -0.1 if method == "clip_val" else -0.1 / world_size() ** 0.5
    torch.testing.assert_close(weight, torch.full_like(weight, expected), msg="clipped before the all-reduce")
    # A change that Lightning has not made may differ between the ranks, so it is averaged again
    assert reductions == (2 if method == "torch" else 1)


def _train_heads(fabric, ranks):
    """Each rank uses a head of its own. The last head is unused, and the first is frozen for one step."""
    torch.manual_seed(0)
    heads = torch.nn.ModuleList(torch.nn.Linear(2, 1) for _ in range(3))
    heads[0].requires_grad_(False)
    fabric.setup(heads)
    optimizer = torch.optim.SGD(heads.parameters(), lr=0.1, weight_decay=0.1)
    heads[1].weight.requires_grad_(False)
    for step in range(2):
        optimizer.zero_grad()
        own = [fabric.global_rank] if fabric.world_size > 1 else range(ranks)
        inputs = {rank: torch.tensor([1.0, rank]).to(fabric.device) for rank in own}
        loss = sum(heads[(rank % 2) if step else 1](row).square().sum() for rank, row in inputs.items()) / len(own)
        loss.backward()
        optimizer.step()
        heads.requires_grad_(True)
    return [weight.tolist() for weight in heads.parameters()]


@pytest.mark.stock("differs from one device")
@pytest.mark.tpu("2x1")
def test_module_is_averaged_without_a_set_up_optimizer():
    weights = Fabric(accelerator="tpu", devices="auto").launch(_train_heads, world_size())
    expected = _train_heads(Fabric(accelerator="cpu", devices=1), world_size())
    torch.testing.assert_close(weights, expected, atol=1e-5, rtol=0, msg="differs from one device")
