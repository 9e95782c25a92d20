import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric.utilities.data import _replace_dunder_methods
from tests_fabric.helpers.xla import on_every_rank, world_size


class Counting(DataLoader):
    """Can be given another sampler only if its arguments were recorded."""

    def __init__(self, count, **options):
        super().__init__(torch.arange(count), **options)


def _use_custom_loader(fabric):
    fabric.barrier()
    patched_twice = hasattr(DataLoader.__init__.__wrapped__, "__wrapped__")
    fabric.barrier()
    return patched_twice, [int(row) for row in fabric.setup_dataloaders(Counting(fabric.world_size))]


@pytest.mark.stock("patched twice")
@pytest.mark.tpu
def test_ranks_share_the_loader_patches(tmp_path):
    patched_twice, rows = zip(*on_every_rank(_use_custom_loader, tmp_path))
    assert not any(patched_twice), "patched twice"
    assert list(rows) == [[rank] for rank in range(world_size())]


@pytest.mark.stock("patched twice")
def test_threads_share_the_loader_patches():
    both, init = threading.Barrier(2), DataLoader.__init__

    def patch(index):
        if index:
            both.wait(30)
        with _replace_dunder_methods(DataLoader, "dataset"):
            if not index:
                both.wait(30)
            both.wait(30)
            beneath = DataLoader.__init__.__wrapped__
            both.wait(30)
            if index:
                both.wait(30)
        if not index:
            both.wait(30)  # the first to enter is the first to leave
        return beneath

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(patch, range(2))) == [init, init], "patched twice"
    assert DataLoader.__init__ is init
