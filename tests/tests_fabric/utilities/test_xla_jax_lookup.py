import sys

import pytest
from torch.utils.data import DataLoader

from tests_fabric.helpers.xla import on_every_rank


class Lookups(list):
    def find_spec(self, name, path=None, target=None):
        self.append(name)


def _count_lookups(fabric):
    loader, lookups = fabric.setup_dataloaders(DataLoader(range(20 * fabric.world_size))), Lookups()
    sys.meta_path.insert(0, lookups)
    assert len(list(loader)) == 20
    return lookups.count("jax")


@pytest.mark.tpu("2x1")
@pytest.mark.stock("looks again")
def test_batches_do_not_look_for_jax(tmp_path):
    assert max(on_every_rank(_count_lookups, tmp_path)) < 10, "looks again"
