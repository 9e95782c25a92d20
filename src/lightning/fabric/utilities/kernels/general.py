"""Kernels that serve any operator."""

from typing import Any

from torch._decomp import decomposition_table

from lightning.fabric.utilities.patches.operators import _Call


def _decomposed(call: _Call, **_: Any) -> Any:
    """PyTorch's own formula, in simpler operators."""
    return call.through(decomposition_table[call.operator])
