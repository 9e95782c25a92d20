import pytest
import torch

from tests_fabric.helpers.counts import count, record_all_reduces
from tests_fabric.helpers.xla import on_every_rank, world_size


def _collection(rank, device="cpu"):
    shared = torch.tensor(rank + 0.5).to(device)
    return {
        "floats": [shared, shared, torch.arange(6.0).view(2, 3).to(device).T * rank, torch.empty(0, 2).to(device)],
        "on the CPU": (torch.tensor([rank * 2.0]), torch.tensor(rank, dtype=torch.bfloat16)),
        "large": torch.full((2**16 + 1,), float(rank)).to(device),
        "exact": [torch.tensor(2**40 + rank).to(device), torch.tensor([rank, -rank]).to(device)],
        "numbers": [rank, rank + 1, rank / 4],
        "name": "text",
    }


def _reduce_collections(fabric):
    from lightning_utilities import apply_to_collection

    calls, values = record_all_reduces(), {f"m{index}": fabric.global_rank + index / 2 for index in range(10)}
    graphs = count("ExecuteTime")
    means = fabric.all_reduce(values)
    alone = [mean.item() for mean in means.values()] if fabric.is_global_zero else None
    costs = len(calls), count("ExecuteTime") - graphs

    results = []
    for operation in ("sum", "mean", "max"):
        data = _collection(fabric.global_rank, fabric.device)
        together = fabric.all_reduce(data, reduce_op=operation)
        apart = apply_to_collection(data, (torch.Tensor, int, float), fabric.all_reduce, reduce_op=operation)
        assert together.pop("name") == apart.pop("name")
        together["floats"][0].add_(0)
        results.append(apply_to_collection((together, apart), torch.Tensor, lambda tensor: tensor.cpu()))
    return costs, alone, results


@pytest.mark.stock("all-reduces and graphs|only supports")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_a_collection_is_reduced_together(tmp_path):
    ranks = on_every_rank(_reduce_collections, tmp_path)
    assert ranks[0][1] == [(world_size() - 1 + index) / 2 for index in range(10)]
    for costs, _, results in ranks:
        assert costs == (1, 1), f"all-reduces and graphs: {costs}"
        for together, apart in results:
            torch.testing.assert_close(together, apart, rtol=0, atol=0)
        assert results[0][0]["exact"][0] == sum(2**40 + rank for rank in range(world_size()))
