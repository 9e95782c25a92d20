"""The rules of a launch. A world of one has the real group, which the emulator stands in for on several ranks."""

import os

import pytest
import torch
import torch.distributed as dist

from lightning.fabric import Fabric, seed_everything


def _describe(fabric):
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "TORCH_TPU_TOPOLOGY")
    variables = [os.environ[name] for name in names]
    group = type(dist.group.WORLD._get_backend(torch.device("tpu"))).__module__
    total = fabric.all_reduce(torch.ones(2, device=fabric.device), reduce_op="sum").tolist()
    addresses = os.environ["TORCH_TPU_SLICEBUILDER_ADDRESSES"].split(",")
    return variables, group, total, len(addresses), fabric.all_gather(torch.rand(2, device=fabric.device)).cpu()


@pytest.mark.emulated("1x1")
def test_a_worker_of_the_real_group_has_its_variables_and_the_seed():
    draws = []
    for seed, function in ((1, torch.manual_seed), (1, seed_everything), (2, seed_everything)):
        function(seed)
        variables, group, total, addresses, draw = Fabric(accelerator="tpu", strategy="ddp").launch(_describe)
        assert (variables, total, addresses) == (["0", "0", "1", "127.0.0.1", "1,1,1"], [1, 1], 1)
        assert not group.startswith("lightning")
        draws.append(draw.tolist())
    assert draws[0] == draws[1] != draws[2]
    assert "RANK" not in os.environ


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_ranks_of_a_seeded_script_draw_their_own_numbers():
    seed_everything(1)
    *_, total, addresses, draws = (fabric := Fabric(accelerator="tpu")).launch(_describe)
    assert total[0] == addresses == len(draws.unique(dim=0)) == fabric.world_size


@pytest.mark.emulated("1x1")
@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (lambda: torch.ones(1, requires_grad=True).sum().backward(), r"a `backward\(\)`"),
        (lambda: torch.ones(1, device="tpu"), "Moving tensors to the device has started it: 1 are there"),
    ],
)
def test_a_runtime_that_has_started_is_named(start, cause):
    _kept = start()
    with pytest.raises(RuntimeError, match=f"Runtime is already initialized.*{cause}.*`devices=1`"):
        Fabric(accelerator="tpu", strategy="ddp").launch(_describe)


@pytest.mark.emulated("1x1")
def test_an_error_does_not_wait_for_the_real_group():
    with pytest.raises(ZeroDivisionError):
        Fabric(accelerator="tpu", strategy="ddp").launch(lambda fabric: fabric.barrier() or 1 / 0)
