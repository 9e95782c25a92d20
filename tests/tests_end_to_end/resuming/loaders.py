"""Training loaders of every kind, over rows that carry their number."""

import itertools
import random

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, Sampler, get_worker_info

ROWS = 54
INPUTS = torch.randn(ROWS, 4, generator=torch.Generator().manual_seed(0))


def row(number, is_noisy=False):
    noise = 0.1 * torch.randn(4) + 0.1 * np.random.rand() + 0.1 * random.random() if is_noisy else 0
    return INPUTS[number] + noise, INPUTS[number].sum(0, keepdim=True), number


class Rows(Dataset):
    """Workers may draw other numbers after resuming, so only a dataset without them is noisy."""

    def __init__(self, count=ROWS):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return row(number, is_noisy=get_worker_info() is None)


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        numbers = list(range(ROWS))[worker.id :: worker.num_workers] if worker else list(range(ROWS))
        return map(row, (numbers[index] for index in torch.randperm(len(numbers))))


class ShardedStream(Stream):
    def __iter__(self):
        return itertools.islice(super().__iter__(), dist.get_rank(), 52, dist.get_world_size())


class Counting(Sampler):
    """Keeps a generator and an epoch of its own."""

    def __init__(self):
        self.chance, self.epoch = np.random.default_rng(0), 0

    def __len__(self):
        return ROWS

    def __iter__(self):
        self.epoch += 1
        return iter(np.roll(self.chance.permutation(ROWS), self.epoch).tolist())


class Cursor:
    """Keeps its place, and has no length."""

    def __init__(self, rank=0, size=1):
        self.rank, self.size, self.epoch, self.place = rank, size, 0, 0

    def __iter__(self):
        numbers = random.Random(self.epoch).sample(range(48), 48)[self.rank :: self.size]
        while self.place < len(numbers):
            self.place += 3
            yield torch.utils.data.default_collate([row(it, True) for it in numbers[self.place - 3 : self.place]])
        self.epoch, self.place = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "place": self.place}

    def load_state_dict(self, state):
        vars(self).update(state)


def _stateful(dataset, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(dataset, 3, **options)


def _distributed(trainer):
    return DataLoader(Rows(), 3, sampler=DistributedSampler(Rows(), trainer.world_size, trainer.global_rank))


def _mix(rows):
    inputs, *rest = torch.utils.data.default_collate(rows)
    return inputs * (1 + 0.1 * random.random()), *rest


LOADERS = {
    "shuffled": lambda _: DataLoader(Rows(), 3, shuffle=True, collate_fn=_mix),
    "workers": lambda _: DataLoader(Rows(), 3, shuffle=True, num_workers=2, drop_last=True),
    "persistent": lambda _: DataLoader(Rows(), 3, shuffle=True, num_workers=1, persistent_workers=True),
    "generator": lambda _: DataLoader(Rows(), 3, shuffle=True, generator=torch.Generator().manual_seed(5)),
    "own sampler": lambda _: DataLoader(Rows(), 3, sampler=Counting()),
    "distributed": _distributed,
    "two loaders": lambda _: [DataLoader(Rows(), 3, shuffle=True), DataLoader(Rows(16), 2, shuffle=True)],
    "reloaded": lambda _: DataLoader(torch.utils.data.Subset(Rows(), torch.randperm(ROWS)[:42].tolist()), 3, True),
    "stateful": lambda _: _stateful(Rows(), shuffle=True),
    "stateful workers": lambda _: _stateful(Rows(), shuffle=True, num_workers=1),
    "stream": lambda _: DataLoader(Stream(), 3),
    "stream workers": lambda _: DataLoader(Stream(), 3, num_workers=2),
    "sharded stream": lambda trainer: DataLoader(
        ShardedStream() if trainer.world_size > 1 else Stream(), 3, num_workers=1
    ),
    "cursor": lambda _: Cursor(),
    "sharded cursor": lambda trainer: Cursor(trainer.global_rank, trainer.world_size),
}
UNSIZED = ("stream", "stream workers", "sharded stream", "cursor", "sharded cursor")
