"""The emulator's group of several ranks can't put a collective off, so this asks the real group of one rank."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

from lightning.fabric import Fabric
from tests_fabric.helpers.torchtpu import as_ranks


def _gather(tensor):
    dist.all_gather_into_tensor(whole := torch.empty_like(tensor), tensor)
    return whole


def _in_place(collective, **options):
    return lambda tensor: (collective(tensor, **options), tensor)[1]


def _reduce_functionally(tensor):
    return functional.wait_tensor(functional.all_reduce(tensor, "sum", dist.group.WORLD))


def _see_what_has_started():
    from torch_tpu._internal.sync import is_materializing

    (fabric := Fabric(accelerator="tpu", devices=1, strategy="ddp")).launch()
    collectives = {
        "none": lambda tensor: tensor,
        "all_reduce": _in_place(dist.all_reduce),
        "async": _in_place(dist.all_reduce, async_op=True),
        "broadcast": _in_place(dist.broadcast, src=0),
        "all_gather": _gather,
        "functional": _reduce_functionally,
        "compiled": torch.compile(lambda tensor: functional.all_reduce(tensor + 1, "sum", dist.group.WORLD) - 1),
        "fabric": fabric.all_reduce,
    }
    started = {}
    for name, collective in collectives.items():
        result = collective(torch.ones(3).to(fabric.device) * 2)
        started[name] = is_materializing(result)
        assert result.tolist() == [2, 2, 2]
    return started


@pytest.mark.tpu("1x1")
def test_a_collective_starts_before_any_rank_reads_it():
    (started,) = as_ranks(1, _see_what_has_started)
    assert [name for name, has_started in started.items() if not has_started] == ["none"]
