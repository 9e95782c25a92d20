import os
import signal
import threading
import time

import pytest
import torch

from lightning.fabric import Fabric
from lightning.fabric.loggers import CSVLogger
from tests_fabric.helpers.xla import read_rows


def _fabric(**options):
    return Fabric(accelerator="tpu", devices="auto", **options)


def _rank_after_a_while(fabric):
    time.sleep(1 if fabric.is_global_zero else 0)
    return {"rank": torch.tensor([fabric.global_rank], device=fabric.device)}


@pytest.mark.stock("another rank's result")
@pytest.mark.tpu(permute_ranks=True, min_ranks=2)
def test_launch_returns_the_result_of_rank_zero():
    result = _fabric().launch(_rank_after_a_while)["rank"]
    assert (result.device.type, result.item()) == ("cpu", 0), "another rank's result"


def _train(fabric, model, optimizer):
    model, optimizer = fabric.setup(model, optimizer)
    for _ in range(3):
        optimizer.zero_grad()
        fabric.backward(model(torch.ones(1, 1, device=fabric.device)).sum())
        optimizer.step()


@pytest.mark.stock("untrained")
@pytest.mark.tpu(permute_ranks=True)
def test_module_and_optimizer_come_back_trained():
    model = torch.nn.Linear(1, 1, bias=False)
    weight = torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    _fabric().launch(_train, model, optimizer)
    assert model.weight.item() == -4.25, "untrained"
    assert model.weight is weight is optimizer.param_groups[0]["params"][0]
    assert optimizer.state[weight]["momentum_buffer"].item() == 1.75


@pytest.mark.stock("pickle|hangs")
@pytest.mark.tpu
def test_each_rank_gets_its_own_copy_of_a_closure():
    lock, visits = threading.Lock(), []

    def visit(fabric):
        with lock:
            visits.append(fabric.global_rank)
        fabric.barrier()
        assert visits == [fabric.global_rank]
        return visits

    assert _fabric().launch(visit) == [0]


def _log_then_fail(fabric, steps, failing_rank=None):
    for step in steps:
        fabric.log("value", step, step=step)
        fabric.barrier()
    if fabric.global_rank == failing_rank:
        raise LookupError("one rank only")
    fabric.barrier()


@pytest.mark.stock("hangs|mismatched")
@pytest.mark.tpu(min_ranks=2)
def test_error_reaches_the_caller_and_logs_are_kept(tmp_path):
    logger = CSVLogger(tmp_path)
    fabric = _fabric(loggers=logger)
    with pytest.raises(LookupError, match="one rank only") as raised:
        fabric.launch(_log_then_fail, range(3), failing_rank=1)
    assert "Rank 1 raised" in str(raised.value.__cause__)
    fabric.launch(_log_then_fail, range(3, 5))
    assert [row["step"] for row in read_rows(f"{logger.log_dir}/metrics.csv")] == list("01234")


def _kill_rank_zero(fabric):
    fabric.barrier()
    if fabric.is_global_zero:
        os.kill(os.getpid(), signal.SIGKILL)
    for _ in range(3000):
        time.sleep(0.01)


@pytest.mark.stock("process pool")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_dead_worker_is_not_taken_for_a_sigterm():
    """The process pool answers a death with SIGTERM to the other workers, and that news can arrive first."""
    for _ in range(5):
        with pytest.raises(RuntimeError, match="rank 0.*SIGKILL"):
            _fabric().launch(_kill_rank_zero)


def _return_a_lock(fabric):
    return threading.Lock()


@pytest.mark.tpu(min_ranks=2)
def test_result_that_cannot_be_sent():
    with pytest.raises(TypeError, match="function's result.*lock.*Return only objects that can be pickled"):
        _fabric().launch(_return_a_lock)
