import re

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from lightning.fabric import Fabric


def _gradients(fabric, layers, reentrant):
    """With ``reentrant=None``, nothing is checkpointed."""
    import torch_xla

    layers.zero_grad()
    torch_xla.manual_seed(5)
    hidden = torch.ones(16, 8).to(fabric.device).requires_grad_()
    for layer in layers:
        hidden = layer(hidden) if reentrant is None else checkpoint(layer, hidden, use_reentrant=reentrant)
    hidden.square().sum().backward()
    gradients = [weight.grad for weight in layers.parameters()]
    later_noise = torch.rand(4, device=fabric.device)
    graph = torch_xla._XLAC._get_xla_tensors_hlo(gradients)
    torch_xla.sync()
    return [tensor.cpu() for tensor in (*gradients, later_noise)], graph


def _block():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5), torch.nn.Tanh())


def _compare(fabric):
    import torch_xla.debug.metrics as counters

    layers = fabric.to_device(torch.nn.ModuleList([_block(), _block(), _block()]))
    expected, plain_graph = _gradients(fabric, layers, None)
    for reentrant in (True, False):
        found, graph = _gradients(fabric, layers, reentrant)
        torch.testing.assert_close(found, expected)
        assert graph.count(" tanh(") == 2 * plain_graph.count(" tanh(") == 6
        # Each recomputation but the first also waits for the gradient of the one before
        barriers = re.findall(r"= \((.*?)\) opt-barrier", graph)
        assert [shapes.count("f32[16,8]") for shapes in barriers] == [1, 2, 2]
    fabric.barrier()
    compilations = counters.metric_data("CompileTime")[0]
    _gradients(fabric, layers, False)
    assert counters.metric_data("CompileTime")[0] == compilations


@pytest.mark.stock("has no attribute 'xla'|pickle")
@pytest.mark.tpu("1x2")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_recomputation_is_in_the_graph_with_the_same_dropout(devices):
    Fabric(accelerator="tpu", devices=devices).launch(_compare)
