"""The rows of the installed runtime's table. `make test-operators` runs PyTorch's own samples."""

import functools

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


@pytest.mark.tpu("1x2", min_ranks=2)
def test_the_rows_hold_on_every_rank(tmp_path):
    assert not any(on_every_rank(lambda fabric: differences(fabric.device), tmp_path))
