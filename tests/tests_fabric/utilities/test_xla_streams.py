"""``setup_dataloaders`` gives the ranks the batches of one device."""

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from lightning.fabric import seed_everything
from lightning.fabric.strategies import XLAStrategy
from tests_fabric.helpers.xla import on_every_rank, world_size

pytestmark = pytest.mark.tpu("2x1", min_ranks=2)


class Rows(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))


def _read(fabric, loader, epochs=1):
    loader = fabric.setup_dataloaders(loader)
    return [batch.tolist() for _ in range(epochs) for batch in loader]


def _in_turn(ranks):
    return [batch for step in zip(*ranks, strict=True) for batch in step]


@pytest.mark.stock("not dealt")
def test_stream_is_dealt_out_unless_it_is_said_to_be_sharded(tmp_path):
    size = world_size()
    loader = DataLoader(Rows(2 * size))
    assert _in_turn(on_every_rank(_read, tmp_path, loader)) == [[row] for row in range(2 * size)], "not dealt"
    ranks = on_every_rank(_read, tmp_path, loader, strategy=XLAStrategy(sharded_streams=True))
    assert ranks == [[[row] for row in range(2 * size)]] * size


@pytest.mark.parametrize("case", ["shuffled", "batch sampler"])
def test_any_sampler_gives_the_batches_of_one_device(case, tmp_path):
    rows = range(4 * world_size())
    options = {"batch_sampler": [[row, -row] for row in rows]} if case == "batch sampler" else {"shuffle": True}
    loader = DataLoader(rows, **options)
    seed_everything(0)
    ranks = on_every_rank(_read, tmp_path, loader, 2)
    seed_everything(0)
    assert _in_turn(ranks) == [batch.tolist() for _ in range(2) for batch in loader]


@torch.no_grad()
def _evaluate(fabric, loader, gathers_steps):
    batches = [fabric.all_gather(batch) if gathers_steps else batch for batch in fabric.setup_dataloaders(loader)]
    rows = torch.cat([batch.flatten() for batch in batches])
    return sorted((rows if gathers_steps else fabric.all_gather(rows)).flatten().tolist())


@pytest.mark.parametrize("kind", [range, Rows])
def test_evaluation_gets_each_row_once_unless_its_steps_gather(kind, tmp_path):
    size = world_size()
    loader = DataLoader(kind(2 * size + 1), 2)
    assert on_every_rank(_evaluate, tmp_path, loader, False) == [list(range(2 * size + 1))] * size
    assert on_every_rank(_evaluate, tmp_path, loader, True) == [[*range(2 * size), *[2 * size] * size]] * size


def _draw(fabric):
    loader = fabric.setup_dataloaders(DataLoader(range(2 * fabric.world_size)))
    return [(torch.randn(2).tolist(), torch.rand(()).item()) for _ in loader]


def test_noise_in_a_step_differs_and_a_single_number_agrees(tmp_path):
    ranks = on_every_rank(_draw, tmp_path)
    assert len({value for steps in ranks for noise, _ in steps for value in noise}) == 4 * world_size()
    assert len({single for steps in ranks for _, single in steps}) == 2
