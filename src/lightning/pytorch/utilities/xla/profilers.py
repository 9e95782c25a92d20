"""Profilers on TPU v2 and v3, where two ranks share a process."""

import sys
from typing import Any

from lightning.fabric.utilities.xla.two_ranks.siblings import _rank
from lightning.pytorch.profilers import AdvancedProfiler, PassThroughProfiler, PyTorchProfiler
from lightning.pytorch.utilities.rank_zero import rank_zero_info

# Each records through one profiler for the whole process. Python's is such from 3.12 on.
_PROCESS_WIDE = (PyTorchProfiler, AdvancedProfiler) if sys.version_info >= (3, 12) else (PyTorchProfiler,)


def _profile_first_rank(profiler: Any) -> None:
    if _rank.siblings is not None and isinstance(profiler, _PROCESS_WIDE):
        rank_zero_info(f"On TPU v2 and v3, `{type(profiler).__name__}` records the first rank of each process.")
        if _rank.siblings.has_copy:  # changed in place, since the module may hold it too
            profiler.__class__ = PassThroughProfiler  # type: ignore[assignment]
