import os
import warnings

import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.torchtpu import ROWS, Tied, adam, as_ranks, trained_on_cpu


def _train(count):
    warnings.filterwarnings("ignore", ".*all_gather is deprecated")  # the one that Lightning calls
    fabric, model = Fabric(accelerator="tpu", devices=count, strategy="ddp"), Tied()
    fabric.launch()
    model, optimizer = fabric.setup(model, adam(model))
    for _ in range(3):
        optimizer.zero_grad()
        rows = fabric.to_device(ROWS[fabric.global_rank :: count])
        fabric.backward((model(rows) - rows).square().mean())
        optimizer.step()
    rank = torch.tensor(fabric.global_rank)
    reduced = [fabric.all_reduce(rank.clone(), reduce_op=name).item() for name in ("sum", "mean", "max")]
    weights = {name: weight.cpu() for name, weight in model.state_dict().items()}
    return weights, reduced, fabric.broadcast(os.environ["RANK"], src=count - 1), fabric.all_gather(rank).tolist()


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_two_ranks_train_as_a_cpu_does():
    for weights, *collectives in as_ranks(2, _train, 2):
        torch.testing.assert_close(weights, trained_on_cpu(3))
        assert collectives == [[1, 0.5, 1], "1", [0, 1]]


@pytest.mark.tpu("1x1")
def test_the_real_group_serves_a_world_of_one():
    ((weights, *collectives),) = as_ranks(1, _train, 1)
    torch.testing.assert_close(weights, trained_on_cpu(3))
    assert collectives == [[0, 0, 0], "0", [0]]
