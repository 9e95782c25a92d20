"""Loops on TorchTPU without Lightning, fused and started at the same points. They too show the metrics on every step.

One uses DDP's wrapper. The packed one sends the gradients and the metrics in one all-reduce, and copies nothing back.
"""

import multiprocessing
import os
import socket

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.data import DataLoader, DistributedSampler
from torch_tpu._internal.sync import synchronize
from tqdm import tqdm

from benchmarks import workloads


def train(model: str, metrics: int, compiled: bool = False, packed: bool = False) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    # The emulator's group reads neither
    os.environ.update(TORCH_TPU_SLICEBUILDER_ADDRESSES="localhost:8070,localhost:8071", TORCH_TPU_TOPOLOGY="2,1,1")
    fork = multiprocessing.get_context("fork")
    workers = [
        fork.Process(target=_loop, args=(rank, model, metrics, compiled, packed)) for rank in range(workloads.RANKS)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def _loop(rank: int, model: str, metrics: int, compiled: bool, packed: bool) -> None:
    torch.tpu.eager_mode = torch.tpu.EagerMode.DEFER_AND_FUSE
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(workloads.RANKS))
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    listener = socket.create_server((address, port)).detach() if rank == 0 else None  # or it would bind every address
    store = dist.TCPStore(address, port, workloads.RANKS, rank == 0, master_listen_fd=listener)
    dist.init_process_group("tpu_dist", store=store, rank=rank, world_size=workloads.RANKS)
    meter, module = workloads.Meter(model), workloads.network(model).to("tpu")
    module = torch.compile(module) if compiled else module
    module = module if packed else DistributedDataParallel(module)
    optimizer = workloads.optimizer(module)
    rows, batch_size = workloads.dataset(model)
    bar = tqdm(DataLoader(rows, batch_size, sampler=DistributedSampler(rows)), disable=rank != 0)
    for index, (inputs,) in enumerate(bar):
        meter.step(index)
        optimizer.zero_grad()
        loss, values = workloads.loss_and_metrics(module, inputs.to("tpu"), metrics)
        synchronize()  # starts what is deferred, and doesn't wait
        loss.backward()
        if packed:
            gradients = [weight.grad for weight in module.parameters()]
            dist.all_reduce(whole := parameters_to_vector([*gradients, *values]), dist.ReduceOp.AVG)
            vector_to_parameters(whole, gradients)
            shown = whole[-metrics:].clone()
        else:
            dist.all_reduce(shown := torch.stack(values), dist.ReduceOp.AVG)
        synchronize()
        optimizer.step()
        synchronize()
        if rank == 0:
            bar.set_postfix({f"m{index}": value for index, value in enumerate(shown.cpu().tolist())})
    dist.barrier()
