import warnings

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from lightning.fabric.strategies import XLAStrategy
from tests_fabric.helpers.xla import on_every_rank, world_size


class Rows(IterableDataset):
    def __iter__(self):
        return iter(range(world_size() + 1))


def _train(fabric):
    model = torch.nn.Linear(1, 1)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    rows = []
    for batch in fabric.setup_dataloaders(DataLoader(Rows())):
        rows.append(batch.item())
        fabric.backward(model(batch.float()).sum())
        optimizer.step()
    return rows


@pytest.mark.stock("unexpected keyword argument 'sharded_streams'")
@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("sharded", [None, False], ids=["unknown", "unsharded"])
def test_stream_is_dealt_out_or_reported(sharded, tmp_path):
    ranks = world_size()
    rows, warning = [list(range(ranks + 1))] * ranks, "same first batch"
    if sharded is False:
        rows = [[rank, rank - 1 if rank else ranks] for rank in range(ranks)]
        warning = f"{ranks + 1} batches of this iterable count as {2 * ranks}"

    def show(message, *_):
        with open(tmp_path / "warnings", "a") as file:
            print(message, file=file)

    warnings.simplefilter("always")
    warnings.showwarning = show
    assert on_every_rank(_train, tmp_path, strategy=XLAStrategy(sharded_streams=sharded)) == rows
    said = (tmp_path / "warnings").read_text()
    assert (said.count(warning), said.count("same first batch")) == (1, sharded is None)
