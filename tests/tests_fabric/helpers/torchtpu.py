import io
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor

import torch


def as_ranks(count, function, *args):
    """Calls the function in forks that have the variables of ``torchrun``, and returns what each has returned."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("fork")) for _ in range(count)]
    futures = [pool.submit(_as_rank, rank, count, port, function, args) for rank, pool in enumerate(pools)]
    try:
        return [torch.load(io.BytesIO(future.result()), weights_only=False) for future in futures]
    finally:
        for worker in multiprocessing.active_children():
            worker.kill()
        for pool in pools:
            pool.shutdown()


def _as_rank(rank, count, port, function, args):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    os.environ.update(GROUP_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_RUN_ID="test")
    torch.save(function(*args), result := io.BytesIO())
    return result.getvalue()


class Tied(torch.nn.Sequential):
    """Its weights need no seed, which would start the runtime."""

    def __init__(self):
        super().__init__(torch.nn.Linear(4, 4, bias=False), torch.nn.Tanh(), torch.nn.Linear(4, 4))
        self[2].weight = self[0].weight
        for weight in self.parameters():
            weight.data = torch.arange(weight.numel()).sin().reshape(weight.shape)

    def loss(self, rows):
        return (self(rows) - rows).square().mean()


ROWS = torch.arange(32.0).cos().reshape(8, 4)


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.1)


def trained_on_cpu(steps):
    optimizer = adam(model := Tied())
    for _ in range(steps):
        optimizer.zero_grad()
        model.loss(ROWS).backward()
        optimizer.step()
    return model.state_dict()


def saved_devices(path):
    devices = set()
    torch.load(path, map_location=lambda storage, device: devices.add(device) or storage)
    return devices
