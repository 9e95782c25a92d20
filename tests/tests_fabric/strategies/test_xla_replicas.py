import warnings
from contextlib import nullcontext

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import on_every_rank


def _train_and_save(fabric, folder):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for _ in range(2):
        fabric.backward(model(torch.eye(2).to(fabric.device) * (1 + fabric.global_rank)).square().mean())
        optimizer.step()
    output = model.eval()(torch.ones(1, 2).to(fabric.device)).item()

    messages = []
    warnings.simplefilter("always")
    for shift in (0, 1e-3, 1e-3):
        model.module[1].bias.data += shift * fabric.global_rank
        # Another rank may share the process, and with it the hook
        with warnings.catch_warnings(record=True) if fabric.is_global_zero else nullcontext([]) as caught:
            fabric.save(folder / "model.ckpt", {"model": model, "optimizer": optimizer})
        messages.append([str(warning.message) for warning in caught if "drifted" in str(warning.message)])
    return output, messages


@pytest.mark.stock("outputs differ")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_buffers_follow_rank_zero_and_saving_reports_drift(tmp_path):
    outputs, messages = zip(*on_every_rank(_train_and_save, tmp_path, tmp_path))
    assert len(set(outputs)) == 1, "outputs differ"
    assert list(map(len, messages[0])) == [0, 1, 0]
    assert "parameter '1.bias' of 'model'" in messages[0][1][0]


def _use_one_of_two_modules(fabric, steps_alike):
    modules = [fabric.setup(torch.nn.Linear(2, 1)) for _ in range(2)]
    for index in [0] * steps_alike + [fabric.global_rank % 2]:
        fabric.backward(modules[index](torch.ones(2).to(fabric.device)).sum())


@pytest.mark.stock("DID NOT RAISE")
@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("steps_alike", [0, 2])
def test_ranks_that_use_different_modules_get_an_error(steps_alike):
    with pytest.raises(RuntimeError, match=r"have the parameter 'weight' of Linear \(set up as no. 1\)"):
        Fabric(accelerator="tpu", devices="auto").launch(_use_one_of_two_modules, steps_alike)


def _checkpoint_some_layers(fabric):
    layers = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(2))
    for layer in layers:
        torch.nn.init.ones_(layer.weight)
    fabric.setup(layers)
    value = torch.ones(1).to(fabric.device).requires_grad_()
    for layer in layers[: 1 + fabric.global_rank % 2]:
        value = checkpoint(layer, value, use_reentrant=True)
    value.sum().backward()
    return [layer.weight.grad.item() for layer in layers]


@pytest.mark.tpu(min_ranks=2)
def test_nested_backwards_are_averaged_once(tmp_path):
    assert {tuple(gradients) for gradients in on_every_rank(_checkpoint_some_layers, tmp_path)} == {(1, 0.5)}
