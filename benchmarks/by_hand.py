"""Training loops without Lightning. Like it, they show the metrics on every step, after one reduction and one read."""

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch.utils.data import DataLoader, DistributedSampler
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from tqdm import tqdm

from benchmarks import workloads


def train(model: str, metrics: int, foreach: bool | None = None) -> None:
    torch_xla.launch(_torch_xla_loop, (model, metrics, foreach), start_method="fork")


def train_with_accelerate(model: str, metrics: int) -> None:
    import accelerate  # noqa: F401  (once, before the fork)

    torch_xla.launch(_accelerate_loop, (model, metrics), start_method="fork")


def _torch_xla_loop(rank: int, model: str, metrics: int, foreach: bool | None) -> None:
    device, meter = torch_xla.device(), workloads.Meter(model)
    module = workloads.network(model).to(device)
    optimizer = workloads.optimizer(module, foreach)
    rows, batch_size = workloads.dataset(model)
    loader = DataLoader(rows, batch_size, sampler=DistributedSampler(rows, xr.world_size(), rank))
    bar = tqdm(MpDeviceLoader(loader, device), disable=rank != 0)
    for index, (inputs,) in enumerate(bar):
        meter.step(index)
        optimizer.zero_grad()
        loss, values = workloads.loss_and_metrics(module, inputs, metrics)
        loss.backward()
        shown = xm.all_reduce("sum", torch.stack(values), scale=1 / xr.world_size()) if values else None
        xm.optimizer_step(optimizer, barrier=True)
        if rank == 0:
            _show(bar, shown)


def train_sharded(model: str, metrics: int) -> None:
    """XLA works out the sharding of the gradients and the optimizer's state."""
    xr.use_spmd()
    device, meter = torch_xla.device(), workloads.Meter(model)
    mesh, module = xs.Mesh(list(range(workloads.RANKS)), (workloads.RANKS,), ("data",)), workloads.network(model)
    for weight in module.to(device).parameters():
        longest = weight.shape.index(max(weight.shape))
        xs.mark_sharding(weight, mesh, tuple("data" if axis == longest else None for axis in range(weight.ndim)))
    optimizer = workloads.optimizer(module)
    rows, batch_size = workloads.dataset(model)
    bar = tqdm(DataLoader(rows, workloads.RANKS * batch_size))
    for index, (inputs,) in enumerate(bar):
        meter.step(index)
        xs.mark_sharding(inputs := inputs.to(device), mesh, ("data", *[None] * (inputs.ndim - 1)))
        optimizer.zero_grad()
        loss, values = workloads.loss_and_metrics(module, inputs, metrics)
        loss.backward()
        optimizer.step()
        shown = torch.stack(values)
        torch_xla.sync()
        _show(bar, shown)


def _accelerate_loop(rank: int, model: str, metrics: int) -> None:
    from accelerate import Accelerator

    accelerator, meter = Accelerator(), workloads.Meter(model)
    module = accelerator.prepare(workloads.network(model))
    optimizer, loader = accelerator.prepare(workloads.optimizer(module), DataLoader(*workloads.dataset(model)))
    bar = tqdm(loader, disable=rank != 0)
    for index, (inputs,) in enumerate(bar):
        meter.step(index)
        optimizer.zero_grad()
        loss, values = workloads.loss_and_metrics(module, inputs, metrics)
        accelerator.backward(loss)
        optimizer.step()
        shown = accelerator.reduce(torch.stack(values), "mean") if values else None
        if rank == 0:
            _show(bar, shown)


def _show(bar: tqdm, values: torch.Tensor | None) -> None:
    bar.set_postfix({} if values is None else {f"m{index}": value for index, value in enumerate(values.cpu().tolist())})
