import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric.utilities.types import ReduceOp
from tests_fabric.helpers.xla import on_every_rank, world_size

OPERATIONS = (None, "MEAN", "min", "max", ReduceOp.MAX)


def _wrapper_attributes(fabric):
    inner = DataLoader(range(8), batch_size=2)
    wrapper = fabric.strategy.process_dataloader(inner)
    return [getattr(wrapper, name, None) is getattr(inner, name) for name in ("dataset", "batch_sampler", "sampler")]


@pytest.mark.stock("hidden attribute")
@pytest.mark.tpu
def test_xla_mp_device_dataloader_attribute(tmp_path):
    assert all(on_every_rank(_wrapper_attributes, tmp_path)[0]), "hidden attribute"


def _reductions(fabric):
    with pytest.raises(ValueError, match="only supports the reductions"):
        fabric.all_reduce(1, reduce_op="median")
    value = fabric.global_rank + 1
    inputs = [torch.tensor([value], dtype=dtype) for dtype in (torch.float32, torch.bfloat16, torch.int64)]
    inputs += [tensor.to(fabric.device) for tensor in inputs]
    outputs = [[fabric.strategy.all_reduce(tensor, reduce_op=op) for op in OPERATIONS] for tensor in inputs]
    assert all(output.device == tensor.device for tensor, row in zip(inputs, outputs) for output in row)
    assert all(tensor.item() == value for tensor in inputs)
    return [[output.item() for output in row] for row in outputs]


@pytest.mark.stock("DID NOT RAISE|only supports")
@pytest.mark.tpu(min_ranks=2)
def test_tpu_reduce(tmp_path):
    size = world_size()
    expected = [size * (size + 1) / 2, (size + 1) / 2, 1, size, size]
    assert on_every_rank(_reductions, tmp_path) == [[expected] * 6] * size


def _gather_with_gradients(fabric):
    with pytest.raises(NotImplementedError, match="only implemented for tensors"):
        fabric.strategy.all_gather([1])
    own = torch.ones(3, requires_grad=True)
    assert not fabric.strategy.all_gather(own).requires_grad
    gathered = fabric.strategy.all_gather(own, sync_grads=True)
    assert gathered.device == own.device
    (gathered * (fabric.global_rank + 1)).sum().backward()
    return own.grad.tolist()


@pytest.mark.stock("gradients of one rank")
@pytest.mark.tpu(min_ranks=2)
def test_tpu_all_gather(tmp_path):
    size = world_size()
    expected = [[size * (size + 1) / 2] * 3] * size
    assert on_every_rank(_gather_with_gradients, tmp_path) == expected, "gradients of one rank"
