import math
from pathlib import Path

import numpy as np
import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank, world_size


def _broadcast_objects(fabric):
    last = fabric.world_size - 1
    objects = ["x" * 50_000, Path("a/b"), np.arange(5), bytes(range(256)) * 12_000, None]
    return [fabric.broadcast(obj if fabric.global_rank == last else None, src=last) for obj in objects]


@pytest.mark.stock("mismatched collectives")
@pytest.mark.tpu
def test_broadcast_objects_of_any_size(tmp_path):
    for text, path, array, large, nothing in on_every_rank(_broadcast_objects, tmp_path):
        assert (text, path, array.tolist(), nothing) == ("x" * 50_000, Path("a/b"), [0, 1, 2, 3, 4], None)
        assert large == bytes(range(256)) * 12_000


TENSORS = [
    torch.tensor([-0.0, math.inf, math.nan, 1e-45]),
    torch.tensor(1 / 3, dtype=torch.float64),
    torch.tensor([[2**62 + 1, -1]]).t(),
    torch.tensor([True, False]),
    torch.tensor([0.9123], dtype=torch.bfloat16),
    torch.empty(0, 3),
]


def _bits(tensor):
    return tensor.dtype, tensor.shape, tensor.cpu().reshape(-1).clone().view(torch.uint8).tolist()


def _broadcast_tensors(fabric):
    own = torch.full((2,), 1.5 if fabric.is_global_zero else math.nan).to(fabric.device)
    received = fabric.broadcast(own)
    assert received.device == fabric.device
    result = [received.cpu().tolist(), own.cpu().isnan().all().item()]
    if not received.cpu().isnan().any():
        result += [_bits(fabric.broadcast(t if fabric.is_global_zero else torch.ones_like(t))) for t in TENSORS]
    return result


@pytest.mark.stock("NaN has spread")
@pytest.mark.tpu
def test_broadcast_tensors_bit_for_bit(tmp_path):
    for rank, (received, input_is_nan, *tensors) in enumerate(on_every_rank(_broadcast_tensors, tmp_path)):
        assert received == [1.5, 1.5], "NaN has spread"
        assert input_is_nan == (rank > 0)
        assert tensors == [_bits(tensor) for tensor in TENSORS]


def _set_up_with_garbage(fabric):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 2.0 if fabric.is_global_zero else math.nan)
    return fabric.setup(layer).weight.item()


@pytest.mark.stock("NaN has spread")
@pytest.mark.tpu
def test_initial_weights_ignore_the_receivers(tmp_path):
    assert on_every_rank(_set_up_with_garbage, tmp_path) == [2.0] * world_size(), "NaN has spread"


def _broadcast_from_nowhere(fabric):
    with pytest.raises(ValueError, match=f"the ranks are 0 to {fabric.world_size - 1}"):
        fabric.broadcast(1, src=fabric.world_size)
    return fabric.broadcast(fabric.global_rank)


@pytest.mark.tpu(min_ranks=2)
def test_broadcast_from_a_missing_rank(tmp_path):
    assert on_every_rank(_broadcast_from_nowhere, tmp_path) == [0] * world_size()
