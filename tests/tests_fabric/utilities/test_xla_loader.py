import multiprocessing
import threading

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from lightning.fabric import seed_everything
from tests_fabric.helpers.xla import on_every_rank, world_size


class BadItem(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 2:
            raise KeyError("bad item")
        return index


class BadStream(IterableDataset):
    def __iter__(self):
        yield from (0, 1)
        raise KeyError("bad item")


def _read_until_error(fabric):
    seen = []
    for dataset in (BadItem(), BadStream()):
        try:
            for batch in fabric.setup_dataloaders(DataLoader(dataset), use_distributed_sampler=False):
                seen.append(batch.item())
        except KeyError as error:
            seen.append(error.args[0])
    return seen


@pytest.mark.stock("error was dropped")
@pytest.mark.tpu
def test_dataset_error_reaches_the_loop(tmp_path):
    assert on_every_rank(_read_until_error, tmp_path) == [[0, 1, "bad item"] * 2] * world_size(), "error was dropped"


def _two_epochs(fabric):
    loader = fabric.setup_dataloaders(DataLoader(torch.arange(64), batch_size=None, shuffle=True))
    return [[item.item() for item in loader] for _ in range(2)]


@pytest.mark.stock("same order")
@pytest.mark.tpu
def test_loader_without_batching_reshuffles(tmp_path):
    first, second = on_every_rank(_two_epochs, tmp_path)[0]
    assert first != second, "same order"


def _plain_iterables(fabric):
    from torch_xla.distributed.parallel_loader import MpDeviceLoader

    batches = [torch.ones(1), None, torch.zeros(1)]
    loaders = [fabric.strategy.process_dataloader(item) for item in (batches, MpDeviceLoader(batches, fabric.device))]
    assert all(isinstance(loader, MpDeviceLoader) for loader in loaders)
    assert fabric.strategy.process_dataloader(loaders[0]) is loaders[0]
    return [[None if batch is None else batch.device.type for batch in loader] for loader in loaders]


@pytest.mark.stock("'list' object has no attribute 'dataset'")
@pytest.mark.tpu(min_ranks=2)
def test_any_iterable_is_a_loader(tmp_path):
    assert on_every_rank(_plain_iterables, tmp_path)[0] == [["xla", None, "xla"]] * 2


def _abandon_passes(fabric):
    counts = []
    for _ in range(4):
        next(iter(fabric.setup_dataloaders(DataLoader(torch.arange(800), num_workers=1))))
        fabric.barrier()
        counts.append((len(multiprocessing.active_children()), threading.active_count()))
        fabric.barrier()
    return counts


@pytest.mark.stock("(threads|processes) leak")
@pytest.mark.tpu("2x1")
def test_abandoned_pass_leaves_no_thread_or_process(tmp_path):
    counts = on_every_rank(_abandon_passes, tmp_path)[0]
    assert counts[-1][0] == 0, f"processes leak: {counts}"
    assert counts[-1][1] <= counts[0][1] + 2, f"threads leak: {counts}"


def _worker_seed(fabric):
    from lightning.fabric.utilities.data import _auto_add_worker_init_fn

    inner = DataLoader(torch.arange(8))
    _auto_add_worker_init_fn(fabric.strategy.process_dataloader(inner), fabric.global_rank)
    return inner.worker_init_fn is not None


@pytest.mark.stock("workers are not seeded")
@pytest.mark.tpu(min_ranks=2)
def test_workers_can_be_seeded_through_the_wrapper(tmp_path):
    seed_everything(1, workers=True)
    assert all(on_every_rank(_worker_seed, tmp_path)), "workers are not seeded"
