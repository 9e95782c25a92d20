import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank, world_size


def _gather_shapes(fabric):
    rank = fabric.global_rank
    inputs = [torch.full((3, 5), float(rank)), torch.tensor(rank), torch.tensor([rank == 1, True])]
    return [fabric.all_gather(tensor).cpu() for tensor in inputs]


@pytest.mark.stock("wrong shape")
@pytest.mark.tpu(permute_ranks=True, min_ranks=2)
def test_all_gather_adds_a_dimension(tmp_path):
    ranks = torch.arange(world_size())
    for matrices, scalars, flags in on_every_rank(_gather_shapes, tmp_path):
        assert matrices.shape == (len(ranks), 3, 5), "wrong shape"
        assert torch.equal(matrices[:, 2, 4], ranks.float())
        assert torch.equal(scalars, ranks)
        assert flags.tolist() == [[rank == 1, True] for rank in range(len(ranks))]


def _read_on_one_rank(fabric):
    totals = []
    for collective in (fabric.all_gather, lambda own: fabric.all_reduce(own, reduce_op="sum")):
        result = collective(torch.ones(2, device=fabric.device))
        if fabric.is_global_zero:
            totals.append(result.sum().item())
        del result
        fabric.barrier()
    return totals


@pytest.mark.stock("mismatched|hangs")
@pytest.mark.tpu
def test_one_rank_can_read_a_result_alone(tmp_path):
    assert on_every_rank(_read_on_one_rank, tmp_path)[0] == [2 * world_size()] * 2
