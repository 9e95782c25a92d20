import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.utils.data import DataLoader, Dataset

from lightning.fabric.utilities.rank_zero import rank_zero_only
from tests_fabric.helpers.xla import on_every_rank, world_size


def _is_rank_zero(fabric):
    fabric.barrier()
    return bool(rank_zero_only(lambda: True)())


@pytest.mark.stock("ranks mixed up")
@pytest.mark.tpu(permute_ranks=True)
def test_one_rank_is_rank_zero(tmp_path):
    assert on_every_rank(_is_rank_zero, tmp_path) == [True] + [False] * (world_size() - 1), "ranks mixed up"


def _read_rank(fabric):
    fabric.barrier()
    rank = rank_zero_only.rank
    with ThreadPoolExecutor(1) as helper:
        in_helper = helper.submit(rank_zero_only(lambda: True)).result()
    return (
        int(rank),
        f"{rank:02d}",
        rank > 0,
        pickle.loads(pickle.dumps(rank)),
        rank_zero_only(lambda: True)(),
        in_helper,
    )


@pytest.mark.stock("ranks mixed up")
@pytest.mark.tpu(permute_ranks=True)
def test_every_thread_reads_its_own_rank(tmp_path):
    expected = [
        (rank, f"{rank:02d}", rank > 0, rank, *[True if rank == 0 else None] * 2) for rank in range(world_size())
    ]
    assert on_every_rank(_read_rank, tmp_path) == expected, "ranks mixed up"


class Ordinals(Dataset):
    def __len__(self):
        return world_size()

    def __getitem__(self, index):
        import torch_xla.runtime as xr

        return xr.global_ordinal()


def _ordinal_in_dataset(fabric):
    return next(iter(fabric.setup_dataloaders(DataLoader(Ordinals())))).item()


@pytest.mark.stock(r"\[0, 0, 2, 2\]")
@pytest.mark.tpu
def test_dataset_sees_its_ranks_ordinal(tmp_path):
    ordinals = on_every_rank(_ordinal_in_dataset, tmp_path)
    assert ordinals == list(range(world_size())), ordinals
