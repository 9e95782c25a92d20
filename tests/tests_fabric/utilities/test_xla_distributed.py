import copy
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn
from torch.distributed import destroy_process_group, init_process_group
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import on_every_rank, world_size

NO_GROUP = "process group has not been initialized"
VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


def _check_tensor_collectives(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    table = torch.arange(1.0, 1 + size * size).view(size, size)  # a row for each rank
    checks = []

    def own(dtype=torch.float32):
        return table[rank].to(dtype).clone().to(device)

    def empty(*shape):
        return torch.zeros(shape).to(device)

    for op, dtype, expected in [
        ("SUM", torch.float32, table.sum(0)),
        ("AVG", torch.float32, table.mean(0)),
        ("MIN", torch.int32, table[0]),
        ("MAX", torch.int64, table[-1]),
        ("PRODUCT", torch.float64, table.double().prod(0)),
        ("BOR", torch.bool, torch.ones(size)),
    ]:
        work = dist.all_reduce(value := own(dtype), getattr(dist.ReduceOp, op), async_op=True)
        assert work.wait()
        assert work.is_completed()
        checks += [(op, value, expected.to(dtype)), (op, work.get_future().wait()[0], expected.to(dtype))]

    dist.reduce(value := own(), dst=1)
    checks.append(("reduce", value, table.sum(0) if rank == 1 else table[rank]))
    dist.broadcast(value := own(torch.int64), src=1, group=dist.group.WORLD)
    checks.append(("broadcast", value, table[1].long()))
    dist.all_gather(parts := [empty(size) for _ in table], own())
    checks.append(("all_gather", torch.stack(parts), table))
    dist.all_gather_into_tensor(value := empty(size * size), own())
    checks.append(("all_gather_into_tensor", value, table.flatten()))
    dist.gather(own(), parts := [empty(size) for _ in table] if rank == 1 else None, dst=1)
    checks += [("gather", torch.stack(parts), table)] if parts else []
    dist.scatter(value := empty(), list(own()) if rank == 1 else None, src=1)
    checks.append(("scatter", value, table[1, rank]))
    dist.reduce_scatter(value := empty(), list(own()))
    checks.append(("reduce_scatter", value, table.sum(0)[rank]))
    dist.reduce_scatter_tensor(value := empty(1), own())
    checks.append(("reduce_scatter_tensor", value[0], table.sum(0)[rank]))
    dist.all_to_all(parts := [empty() for _ in table], list(own()))
    checks.append(("all_to_all", torch.stack(parts), table[:, rank]))
    dist.all_to_all_single(value := empty(size), own())
    checks.append(("all_to_all_single", value, table[:, rank]))
    dist.all_reduce((value := own())[1:])
    checks.append(("a view", value, torch.cat([table[rank, :1], table.sum(0)[1:]])))

    leaf = own().requires_grad_()
    (torch.stack(dist.nn.all_gather(leaf)).sum() * (rank + 1) + dist.nn.all_reduce(leaf).sum()).backward()
    checks.append(("gradient", leaf.grad, torch.full((size,), size * (size + 1) / 2 + size)))
    result = (leaf * 0).exp()  # whose backward needs it
    dist.all_reduce(result, dist.ReduceOp.MAX)
    result.sum().backward()

    dist.all_gather(parts := [empty(other + 1) for other in range(size)], own()[: rank + 1])
    checks.append(("uneven all_gather", torch.cat(parts), table[torch.ones(size, size).tril().bool()]))
    lengths = list(range(size))
    dist.all_to_all_single(value := empty(size * rank), empty(sum(lengths)) + rank, [rank] * size, lengths)
    checks.append(("uneven all_to_all", value, torch.arange(float(size)).repeat_interleave(rank)))

    for name, value, expected in checks:
        assert value.device == device, name
        torch.testing.assert_close(value.cpu(), expected, msg=lambda text, name=name: f"{name} on {device}: {text}")


def _check_object_collectives(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    dist.all_gather_object(received := [None] * size, {"text": "x" * rank, "tensor": torch.tensor(rank).to(device)})
    assert [(len(item["text"]), item["tensor"].item()) for item in received] == [(i, i) for i in range(size)]
    assert {item["tensor"].device for item in received} == {device}
    dist.broadcast_object_list(received := [rank, "a" * rank], src=1)
    assert received == [1, "a"]
    dist.gather_object(rank, received := [None] * size if rank == 0 else None)
    assert received == (list(range(size)) if rank == 0 else None)
    dist.scatter_object_list(received := [None], ["b" * i for i in range(size)] if rank == 0 else None)
    assert received == ["b" * rank]


def _check_groups_and_refusals():
    rank, size = dist.get_rank(), dist.get_world_size()
    everyone, alone = dist.new_group(backend="gloo"), [dist.new_group([other]) for other in range(size)][rank]
    dist.monitored_barrier(everyone)
    for group, expected in ((everyone, size), (alone, 1)):
        dist.all_reduce(value := torch.ones(()), group=group)
        assert value == dist.get_world_size(group) == expected
        dist.destroy_process_group(group)
    assert copy.deepcopy(dist.group.WORLD) is dist.group.WORLD
    with pytest.raises(NotImplementedError, match="torch.distributed.send"):
        dist.send(value, (rank + 1) % size)
    with pytest.raises(NotImplementedError, match="torch.distributed.recv"):
        dist.irecv(value)
    if size > 2:
        with pytest.raises(NotImplementedError, match=r"new_group` got the ranks \[0, 1\]"):
            dist.new_group([0, 1])
    with pytest.raises(ValueError, match="same shape on every rank"):
        dist.all_reduce(torch.ones(rank + 1))
    with pytest.raises(ValueError, match="don't fit"):
        dist.all_gather([value], value)
    with pytest.raises(RuntimeError, match="in another collective"):
        dist.all_reduce(value) if rank else dist.all_gather([value] * size, value)


def _use_every_collective(fabric):
    assert (dist.get_rank(), dist.get_world_size()) == (fabric.global_rank, fabric.world_size)
    for device in (torch.device("cpu"), fabric.device):
        _check_tensor_collectives(device)
    _check_object_collectives(fabric.device)
    _check_groups_and_refusals()
    dist.all_reduce(total := torch.ones(()).to(fabric.device))
    return dist.get_backend(), f"{total:.0f}" if fabric.is_global_zero else None


@pytest.mark.stock(NO_GROUP)
@pytest.mark.tpu(min_ranks=2)
def test_collectives(tmp_path):
    assert on_every_rank(_use_every_collective, tmp_path)[0] == ("xla", str(world_size()))


def _count_graphs(fabric):
    import torch_xla.core.xla_model as xm
    import torch_xla.debug.metrics as counters
    import torch_xla.runtime as xr

    model = torch.nn.Linear(2, 2)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    batch, counts = torch.ones(1, 2).to(fabric.device), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = torch.cat(dist.nn.all_gather(model(batch))).square().mean()
        fabric.backward(loss)
        dist.all_reduce(loss.detach().clone())
        optimizer.step()
        xm.wait_device_ops()
        fabric.broadcast(True)  # the counters are the process's, so its other rank has to stand still
        counts.append(counters.metric_data("ExecuteTime")[0] / xr.addressable_device_count())
        fabric.broadcast(True)
    return counts[-1] - counts[-3], torch.overrides.has_torch_function((batch,))


@pytest.mark.stock(NO_GROUP)
@pytest.mark.tpu("2x1", min_ranks=2)
def test_step_is_one_graph_and_leaves_no_mode_behind(tmp_path):
    assert on_every_rank(_count_graphs, tmp_path) == [(2, False)] * world_size()


def _place():
    try:
        dist.barrier()
        refusal = ""
    except RuntimeError as error:
        refusal = str(error)
    return dist.get_rank(), dist.get_world_size(), [os.environ.get(name) for name in VARIABLES], refusal


class Places(IterableDataset):
    def __iter__(self):
        yield dist.get_rank()  # the rank's own thread reads the first batch
        yield _place()


def _ask_everywhere(fabric, starts):
    import torch_xla.runtime as xr

    rank, size = dist.get_rank(), fabric.world_size
    assert list(DistributedSampler(range(size), shuffle=False)) == [fabric.global_rank]
    right = [str(value) for value in (rank, fabric.local_rank, size, size)]
    in_process = right if xr.addressable_device_count() == 1 else [None] * 4
    assert _place() == (rank, size, in_process, "")
    with ThreadPoolExecutor(1) as pool:
        found = [(pool.submit(_place).result(), in_process)]
    for start in (None, *starts):
        loader = DataLoader(Places(), None, num_workers=int(bool(start)), multiprocessing_context=start)
        found += [(place, right if start else in_process) for place in list(fabric.setup_dataloaders(loader))[1:]]
    for (*place, refusal), variables in found:
        assert place == [rank, size, variables]
        assert "`torch.distributed.barrier` would hang" in refusal
    return len(found)


def _check_threads_and_workers(strategy, starts, tmp_path):
    os.environ.update(LOCAL_RANK="7", WORLD_SIZE="9")
    assert on_every_rank(_ask_everywhere, tmp_path, starts, strategy=strategy) == [2 + len(starts)] * world_size()
    assert not dist.is_initialized()


@pytest.mark.stock(NO_GROUP)
@pytest.mark.tpu("2x2", permute_ranks=True, min_ranks=2)
def test_threads_and_workers_know_their_rank(tmp_path):
    _check_threads_and_workers("xla", ["fork"], tmp_path)


@pytest.mark.stock(NO_GROUP)
@pytest.mark.tpu("2x1", min_ranks=2)
def test_spawned_workers_know_their_rank_with_fsdp(tmp_path):
    _check_threads_and_workers("xla_fsdp", ["fork", "spawn"], tmp_path)


def _manage_own_group(fabric, address):
    rank, size = fabric.global_rank, fabric.world_size
    totals = []
    for options in ({"backend": "xla", "init_method": "xla://"}, {"backend": "gloo", "init_method": address}):
        init_process_group(**options, rank=rank, world_size=size)
        dist.all_reduce(total := torch.ones(()))
        totals.append(total.item())
        if dist.get_backend() == "gloo" and rank < 2:
            dist.recv(total, 0) if rank else dist.send(total, 1)
        fabric.barrier()
        destroy_process_group()
        assert not dist.is_initialized()
    with pytest.raises(ValueError, match="Remove the call"):
        init_process_group("xla", rank=0, world_size=1)
    return totals


def _check_own_group(tmp_path):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    assert on_every_rank(_manage_own_group, tmp_path, f"file://{tmp_path}/store") == [[world_size()] * 2] * world_size()


@pytest.mark.tpu("2x1", min_ranks=2)
def test_script_can_manage_its_own_group(tmp_path):
    _check_own_group(tmp_path)


@pytest.mark.tpu("2x2", min_ranks=2)
def test_two_ranks_of_a_process_can_manage_their_own_groups(tmp_path):
    _check_own_group(tmp_path)


@pytest.mark.tpu
def test_one_device_has_no_group():
    assert Fabric(accelerator="tpu", devices=1).launch(lambda _: dist.is_initialized()) is False
    assert "RANK" not in os.environ
