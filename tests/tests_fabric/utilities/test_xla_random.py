import random
import time
from random import shuffle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, random_split

from lightning.fabric import Fabric, seed_everything
from tests_fabric.helpers.xla import on_every_rank, world_size


def _draws(pause):
    order = list(range(8))
    draws = [
        lambda: list(random_split(range(20), [10, 10])[0]),
        lambda: torch.nn.Linear(2, 1).weight.tolist(),
        lambda: [torch.rand(1).item(), torch.randint(99, (1,)).item(), torch.poisson(torch.full((2,), 50.0)).tolist()],
        lambda: torch.randn(1, generator=torch.Generator().manual_seed(3)).item(),
        lambda: [np.random.rand(), random.random(), shuffle(order), order],
        lambda: [seed_everything(5, verbose=False), torch.initial_seed()],
        lambda: [torch.nn.functional.dropout(torch.ones(8)).tolist(), np.random.randint(99), random.randint(0, 99)],
    ]
    return [(draw(), pause())[0] for draw in draws]


def _draws_on_rank(fabric):
    return _draws(fabric.barrier)


@pytest.mark.stock("streams differ")
@pytest.mark.tpu
def test_each_rank_has_the_streams_of_its_own_process(tmp_path):
    seed_everything(1)
    results = on_every_rank(_draws_on_rank, tmp_path)
    seed_everything(1)
    assert results == [_draws(lambda: None)] * world_size(), "streams differ"


class Noise(Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return torch.tensor([torch.rand(1).item(), np.random.rand()])


def _load_noise(fabric):
    loaders = [DataLoader(Noise(), num_workers=workers) for workers in (0, 1)]
    loaders = fabric.setup_dataloaders(*loaders, use_distributed_sampler=False)
    return [[batch.tolist() for batch in loader] for loader in loaders]


@pytest.mark.tpu
def test_datasets_draw_from_a_stream_of_each_rank(tmp_path):
    runs = []
    for _ in range(2):
        seed_everything(1)
        runs.append(on_every_rank(_load_noise, tmp_path))
    assert runs[0] == runs[1]
    assert len(torch.tensor(runs[0]).unique()) == world_size() * 2 * 3 * 2


def _masks(fabric):
    masks = []
    for seed in (0, 1, 0):
        seed_everything(seed, verbose=False)
        masks.append(torch.nn.functional.dropout(torch.ones(64, device=fabric.device)).tolist())
    return masks


@pytest.mark.stock("not seeded")
@pytest.mark.tpu(min_ranks=2)
def test_seed_everything_governs_the_device(tmp_path):
    ranks = on_every_rank(_masks, tmp_path)
    for first, other, again in [*ranks, _masks(Fabric(accelerator="tpu", devices=[1]))]:
        assert first == again != other, "not seeded"
    assert ranks[0][0] != ranks[1][0]


def _world_size(fabric):
    return fabric.world_size


@pytest.mark.stock("Runtime is already initialized")
@pytest.mark.tpu
def test_building_a_fabric_leaves_the_runtime_free():
    one_device = Fabric(accelerator="tpu", devices=1)
    assert Fabric(accelerator="tpu", devices="auto").launch(_world_size) == world_size()
    assert one_device.device == torch.device("xla", 0)


def _draw_while_the_other_forks(fabric, folder, library):
    fabric.barrier()
    done = folder / f"done-{fabric.global_rank // 2}"
    if fabric.global_rank % 2:
        time.sleep(0.2)
        loader = DataLoader(range(2), num_workers=1, timeout=20, worker_init_fn=lambda _: np.random.rand())
        rows = [int(row) for _ in range(3) for row in loader]
        done.touch()
        return rows
    while not done.exists():
        (torch.randn if library == "torch" else np.random.randn)(5_000_000)
    return None


@pytest.mark.stock("hangs|timed out")
@pytest.mark.tpu("1x2", min_ranks=2)
@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_loader_worker_starts_while_the_other_rank_draws(library, tmp_path):
    """A worker that inherits a generator in the middle of a draw hangs when it uses that."""
    assert on_every_rank(_draw_while_the_other_forks, tmp_path, tmp_path, library)[1] == [0, 1] * 3
