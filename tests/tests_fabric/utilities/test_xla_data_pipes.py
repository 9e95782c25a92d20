import time

import pytest
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

from tests_fabric.helpers.xla import on_every_rank, world_size


class _SlowToWalk(IterableWrapper):
    def __getstate__(self):
        time.sleep(0.1)  # so that two ranks of a process are in it at once
        return super().__getstate__()


def _read_pipe(fabric):
    pipe = _SlowToWalk(range(4 * fabric.world_size)).shuffle().sharding_filter()
    return [int(row) for row in fabric.setup_dataloaders(DataLoader(pipe))]


@pytest.mark.stock("not sharded|hangs")
@pytest.mark.tpu
def test_ranks_shuffle_a_data_pipe_alike_and_share_it(tmp_path):
    assert sorted(sum(on_every_rank(_read_pipe, tmp_path), [])) == list(range(4 * world_size())), "not sharded"
