"""The rows of the installed runtime's table. `make test-operators` runs PyTorch's own samples."""

import pytest
import torch

from lightning.fabric import Fabric
from lightning_tpu.isolation import run_in_fork
from lightning_tpu.operator_check import difference, table


def bare_device():
    return torch.device("tpu" if hasattr(torch, "tpu") else "xla")


@pytest.mark.emulated("1x1")
@pytest.mark.parametrize("row", table(), ids=lambda row: row.operators.split()[0])
def test_a_row_is_needed(row):
    """When this fails, the runtime has been mended, and the row can go."""
    outcome = run_in_fork(lambda: difference(row, bare_device()), 100)
    assert outcome is not None
    assert outcome.startswith((row.fault, "The process ended")), outcome


@pytest.mark.tpu("1x1")
def test_the_rows_hold_without_a_launch():
    device = Fabric(accelerator="tpu", devices=1).device
    assert [found for row in table() if (found := difference(row, device))] == []
