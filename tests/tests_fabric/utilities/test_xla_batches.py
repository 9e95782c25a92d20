import pytest
import torch
from torch.utils.data import DataLoader

from tests_fabric.helpers.batches import Counting, check_odd_batch, odd_batch
from tests_fabric.helpers.xla import on_every_rank, world_size


def _odd_batches(fabric):
    for move, device_type in ((True, "xla"), (False, "cpu")):
        loader = DataLoader([0, 1], collate_fn=lambda _: odd_batch())
        loader = fabric.setup_dataloaders(loader, use_distributed_sampler=False, move_to_device=move)
        for batch in loader:
            check_odd_batch(batch, device_type)
    return loader.dataset


@pytest.mark.stock("mappingproxy|changed type")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_batches_stay_what_they_are(tmp_path):
    odd_batch()  # imports once for all ranks
    assert on_every_rank(_odd_batches, tmp_path) == [[0, 1]] * world_size()


def _resume(fabric, path):
    first, second = fabric.setup_dataloaders(Counting(30), Counting(30), use_distributed_sampler=False)
    for batch in first:
        if batch.item() == 2:
            assert hasattr(first, "state_dict"), "the state is hidden"
            fabric.save(path, {"loader": first})
            break
    fabric.load(path, {"loader": second})
    return torch.load(path)["loader"], [batch.item() for batch in second]


@pytest.mark.stock("the state is hidden")
@pytest.mark.tpu("2x1")
def test_loader_resumes_at_the_exact_batch(tmp_path):
    assert on_every_rank(_resume, tmp_path, tmp_path / "a.ckpt") == [({"place": 3}, list(range(3, 30)))] * world_size()
