import pytest
import torch
from torch.optim import SGD, Adam, AdamW

from lightning.fabric import Fabric

pytestmark = pytest.mark.tpu


def _train(optimizer_class, dtype=torch.float32, **options):
    """The weights and gradients, and the `foreach` of each step and after them."""
    fabric, seen = Fabric(accelerator="tpu", devices=1), []
    torch.manual_seed(0)
    layer = torch.nn.Linear(7, 3).to(fabric.device, dtype)
    optimizer = optimizer_class(layer.parameters(), **{"lr": 0.1, **options})
    optimizer.register_step_pre_hook(lambda it, *_: seen.append(it.param_groups[0]["foreach"]))
    optimizer = fabric.setup_optimizers(optimizer)
    for _ in range(3):
        optimizer.zero_grad()
        fabric.backward(layer(torch.rand(7).to(fabric.device, dtype)).square().sum())
        optimizer.step()
    values = [tensor.detach().cpu() for weight in layer.parameters() for tensor in (weight, weight.grad)]
    return values, [*seen, optimizer.state_dict()["param_groups"][0]["foreach"]]


@pytest.mark.parametrize(
    ("optimizer_class", "options"),
    [
        (SGD, {"momentum": 0.9, "weight_decay": 0.1, "maximize": True}),
        (Adam, {"weight_decay": 0.1, "amsgrad": True}),
        (AdamW, {}),
    ],
)
def test_update_is_traced_by_lists_and_gives_the_same_bits(optimizer_class, options):
    values, seen = _train(optimizer_class, **options)
    expected, seen_if_refused = _train(optimizer_class, foreach=False, **options)
    assert (seen, seen_if_refused) == ([True, True, True, None], [False] * 4)
    torch.testing.assert_close(values, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("optimizer_class", "options"),
    [
        (SGD, {"momentum": 0.9, "nesterov": True}),
        (Adam, {"capturable": True}),
        (Adam, {"lr": torch.tensor(0.1)}),
        (Adam, {"betas": (torch.tensor(0.9), torch.tensor(0.99))}),
        (Adam, {"dtype": torch.bfloat16}),
    ],
)
def test_options_that_foreach_would_change_or_refuse_keep_their_results(optimizer_class, options):
    values, expected = (_train(optimizer_class, foreach=foreach, **options)[0] for foreach in (None, False))
    torch.testing.assert_close(values, expected, rtol=0, atol=0)
