import copy
import os
from unittest import mock

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric, strategies
from tests_fabric.helpers.shards import RULES, TiedDecoder, bytes_sent, share, size_of, words
from tests_fabric.helpers.xla import world_size


def _train(fabric, model, path=None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    model, optimizer = fabric.setup(model, optimizer)
    model.mark_forward_method("loss")
    if path:
        fabric.load(path, {"model": model, "optimizer": optimizer})
    for index, batch in enumerate(fabric.setup_dataloaders(DataLoader(words(29), 8))):
        fabric.backward(model.loss(batch))
        if index % 2:
            fabric.clip_gradients(model, optimizer, max_norm=0.5)
            optimizer.step()
            optimizer.zero_grad()
    return model, optimizer


def _weights(model):
    return {name: weight.cpu() for name, weight in model.state_dict().items()}


@pytest.mark.tpu(min_ranks=4)
@pytest.mark.parametrize("kind", ["full", "sharded"])
@mock.patch.dict(os.environ)
def test_sharded_training_resumes_on_another_mesh_as_one_device_does(kind, tmp_path):
    def run(first, second, path):
        torch.manual_seed(0)
        model, optimizer = _train(first, TiedDecoder())
        first.save(path, {"model": model, "optimizer": optimizer})
        return _train(second, TiedDecoder(), path)

    expected, _ = run(Fabric(accelerator="cpu"), Fabric(accelerator="cpu"), tmp_path / "cpu")
    both = strategies.XLASPMDStrategy(state_dict_type=kind), strategies.XLASPMDStrategy(2, RULES)
    model, optimizer = run(*(Fabric(accelerator="tpu", strategy=each) for each in both), tmp_path / "tpu")

    torch.testing.assert_close(_weights(model), _weights(expected), atol=1e-4, rtol=0)
    assert (tmp_path / "tpu").is_dir() == (kind == "sharded")
    for weight in (model.embedding.weight, model.block[0].weight, model.block[2].weight):
        assert {share(weight), share(optimizer.state[weight]["exp_avg_sq"])} == {1 / world_size()}


@pytest.mark.stock("invalid strategy name")
@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_no_chip_gets_a_whole_model(tmp_path):
    fabric = Fabric(accelerator="tpu", strategy="xla_spmd")
    with fabric.init_module():
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(64)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    state, size = copy.deepcopy({"model": model.state_dict(), "optimizer": optimizer.state_dict()}), size_of(model)
    torch.save(state, tmp_path / "state")

    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
    assert bytes_sent() == size
    fabric.load(tmp_path / "state", {"model": model, "optimizer": optimizer})
    assert bytes_sent() == pytest.approx(4 * size, rel=0.01)
    torch.testing.assert_close(_weights(model), state["model"])


@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_sharding_comes_back_after_an_assignment_to_data():
    fabric = Fabric(accelerator="tpu", strategy="xla_spmd")
    model = fabric.setup(torch.nn.Linear(16, 16))
    model.weight.data = torch.eye(16, device=fabric.device)
    (batch,) = fabric.setup_dataloaders(DataLoader(torch.ones(8, 16), 8))
    fabric.backward(model(batch).sum())
    assert {share(tensor) for tensor in (batch, model.weight, model.weight.grad)} == {1 / world_size()}


@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_a_module_on_the_meta_device_keeps_its_ties_and_buffers():
    with torch.device("meta"):
        model = TiedDecoder()
    model.scale = torch.arange(8.0)
    model.reset_parameters = lambda: None
    model.block[0].bias = torch.nn.Parameter(torch.ones(16))
    model = Fabric(accelerator="tpu", strategy="xla_spmd").setup(model)

    assert model.head.weight is model.embedding.weight
    assert share(model.head.weight) == 1 / world_size()
    assert 0.5 < model.head.weight.std() < 2
    assert model.scale.tolist() == list(range(8))
    assert model.block[0].bias.tolist() == [1] * 16


@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_a_large_parameter_that_no_mesh_divides_is_named():
    with pytest.warns(UserWarning, match=r"'weight' can't be sharded .* \[1025, 1025\]"):
        Fabric(accelerator="tpu", strategy="xla_spmd").setup(torch.nn.Linear(1025, 1025))


@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ((3, RULES), {}, "doesn't fit .* Choose a divisor"),
        ((0, RULES), {}, "positive size"),
        ((2, {"head.weight": "rows"}), {}, "a dimension for each name"),
        ((2,), {}, "Say what to split"),
        ((2, {"attention.*": 0}), {}, r"No parameter matches \['attention.\*'\]. Their names are like 'embedding"),
        ((2, {"head.weight": 0}), {}, r"Dimension 0 of 'embedding.weight', which is \[11, 8\], can't be split 2"),
        ((2, {"0.bias": 1}), {}, "Dimension 1 of 'block.0.bias'"),
        ((1, None, "whole"), {}, "'full' or 'sharded'"),
        ((), {"devices": 1}, "uses all chips"),
        ((), {"accelerator": "cpu"}, "uses all chips"),
        ((), {"num_nodes": 2}, "not a pod"),
    ],
)
@mock.patch.dict(os.environ)
def test_bad_sharding_is_refused(options, flags, message):
    with pytest.raises(ValueError, match=message):
        Fabric(**{"accelerator": "tpu", **flags}, strategy=strategies.XLASPMDStrategy(*options)).setup(TiedDecoder())


CONVOLUTIONS = {  # the rows of a batch, and a layer whose images are small beside its weight
    "grouped": (8, lambda: torch.nn.Conv2d(16, 128, 3, groups=2)),
    "depthwise": (8, lambda: torch.nn.Conv2d(16, 16, 3, groups=16)),
    "short batch": (6, lambda: torch.nn.Conv2d(16, 16, 3, groups=2)),
    "transposed": (2, lambda: torch.nn.ConvTranspose2d(16, 16, 3, groups=16)),
}


def _convolve(fabric):
    results = {}
    for name, (rows, make_layer) in CONVOLUTIONS.items():
        torch.manual_seed(0)
        layer = fabric.setup(make_layer())
        (images,) = fabric.setup_dataloaders(DataLoader(torch.randn(rows, 16, 3, 3), rows))
        fabric.backward((output := layer(images)).square().sum())
        results[name] = output.detach().cpu(), layer.weight.grad.cpu()
    return results


@pytest.mark.tpu(min_ranks=4)
@pytest.mark.parametrize("options", [(), (2, {"weight": 0})])
def test_grouped_convolutions_are_the_cpu_s(options):
    got = Fabric(accelerator="tpu", strategy=strategies.XLASPMDStrategy(*options)).launch(_convolve)
    torch.testing.assert_close(got, _convolve(Fabric(accelerator="cpu")), atol=5e-2, rtol=5e-2)
