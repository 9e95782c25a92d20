"""Runs the examples of the installed runtime's table of operators, for the self-test and the tests."""

import importlib
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from lightning_tpu.backend import TORCHTPU, installed_backend

_TOLERANCE = 2e-2  # a chip multiplies in bfloat16


def table() -> list[Any]:
    runtime = "torchtpu" if installed_backend() == TORCHTPU else "xla"
    rows = importlib.import_module(f"lightning.fabric.utilities.{runtime}.patches.operators")._TABLE
    return [row for row in rows if row.example is not None]


def difference(row: Any, device: torch.device) -> str | None:
    """How the row's example differs on ``device`` from the CPU, if it does."""
    right = row.example(torch.device("cpu"))
    try:
        got = tree_map_only(torch.Tensor, torch.Tensor.cpu, row.example(device))
        torch.testing.assert_close(got, right, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
    except Exception as error:
        return f"{row.fault}: {' '.join(str(error).split())[:200]}"
    return None


def differences(device: torch.device) -> list[str]:
    return [found for row in table() if (found := difference(row, device))]
