"""A batch holds its rows' features, and their numbers as text, which stays on the host."""

import random

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, SubsetRandomSampler, WeightedRandomSampler


def row(number):
    inputs = torch.tensor([number + 1.0, 2 * number + 1.0]).sin()
    return {"inputs": inputs, "target": inputs @ torch.tensor([1.0, -2.0]) + number % 3, "number": str(number)}


def numbers_of(batch):
    return list(map(int, batch["number"]))


def _place():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        numbers = list(range(self.data.rows))
        if self.data.order == "shuffled stream":
            random.shuffle(numbers)
        if self.data.order == "sharding stream":
            rank, size = _place()
            numbers = [number for number in numbers if number // self.data.batch_size % size == rank]
        return map(row, numbers)


class Buckets:
    """Batches of unequal sizes, in a new order on each pass."""

    def __init__(self, data):
        kinds = [range(kind, data.rows, 3) for kind in range(3)]
        size = data.batch_size
        self.batches = [list(kind[start : start + size]) for kind in kinds for start in range(0, len(kind), size)]

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        for index in torch.randperm(len(self)).tolist():
            yield self.batches[index]


def loader_for(data):
    if data.order.endswith("stream"):
        return DataLoader(Stream(data), batch_size=data.batch_size, drop_last=data.drop_last)
    rows = list(map(row, range(data.rows)))
    if data.order == "buckets":
        return DataLoader(rows, batch_sampler=Buckets(data))
    samplers = {
        "reversed": lambda: range(data.rows)[::-1],
        "subset": lambda: SubsetRandomSampler(range(data.rows)),
        "weighted": lambda: WeightedRandomSampler(range(1, data.rows + 1), data.rows),
        "distributed sampler": lambda: DistributedSampler(rows, *_place()[::-1], shuffle=False),
    }
    options = {"sampler": samplers[data.order]()} if data.order in samplers else {"shuffle": data.order == "shuffled"}
    return DataLoader(rows, batch_size=data.batch_size, drop_last=data.drop_last, **options)
