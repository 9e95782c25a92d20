"""The rows of the installed runtime's table. `make test-operators` runs PyTorch's own samples."""

import functools
import os
import traceback
from unittest import mock

import pytest
import torch

from lightning.fabric import Fabric
from lightning_tpu.isolation import run_in_fork
from lightning_tpu.operator_check import difference, differences, table
from tests_fabric.helpers.xla import on_every_rank


def _on_bare_runtime(row):
    return difference(row, torch.device("tpu" if hasattr(torch, "tpu") else "xla"))


@pytest.mark.emulated("1x1")
def test_every_row_is_needed():
    """A row that is named here can go, since the runtime has been mended. Some faults end the process."""
    if not hasattr(torch, "tpu"):
        import torch_xla  # noqa: F401

    outcomes = {row.fault: run_in_fork(functools.partial(_on_bare_runtime, row), 100) or "" for row in table()}
    needless = {fault: it for fault, it in outcomes.items() if not it.startswith((fault, "The process ended"))}
    assert not needless, needless


@pytest.mark.tpu("1x1")
def test_the_rows_hold_on_one_device_without_a_launch():
    assert differences(Fabric(accelerator="tpu", devices=1).device) == []


@pytest.mark.tpu("1x1")
def test_no_row_reads_from_the_device():
    """But for the rows that say that they use the host."""
    from lightning.fabric.utilities.xla.host_trips import _TripRecorder

    device, recorder = Fabric(accelerator="tpu", devices=1).device, _TripRecorder()
    for row in table():
        recorder.start()
        with mock.patch.object(recorder, "time", functools.partial(_note_if_in_kernel, found := [])):
            row.example(device)
        recorder.stop()
        assert not found or "on the host" in row.fault, (row.fault, found)


def _note_if_in_kernel(found, call, fallbacks):
    if any(
        frame.filename.endswith("patches/operators.py") and frame.name == "run" for frame in traceback.extract_stack()
    ):
        found.append(fallbacks)
    return call()


@pytest.mark.tpu("1x2", min_ranks=2)
def test_the_rows_hold_on_every_rank(tmp_path):
    assert not any(on_every_rank(lambda fabric: differences(fabric.device), tmp_path))


@pytest.mark.tpu(min_ranks=4)
def test_the_rows_hold_under_sharding():
    assert Fabric(accelerator="tpu", strategy="xla_spmd").launch(lambda fabric: differences(fabric.device)) == []


@pytest.mark.tpu("1x1")
def test_sums_hold_where_a_variable_makes_all_bfloat16():
    os.environ["XLA_USE_BF16"] = "1"
    values = torch.full((32, 2, 10), 0.75).to(Fabric(accelerator="tpu", devices=1).device)
    assert (values.mean().item(), values.sum().item()) == (0.75, 480)
    assert values.mean((0, -1), keepdim=True).tolist() == [[[0.75], [0.75]]]
