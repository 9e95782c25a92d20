import sys

from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.rank_context import _context
from lightning.pytorch.profilers import AdvancedProfiler, PassThroughProfiler, PyTorchProfiler
from lightning.pytorch.strategies import xla as upstream
from lightning.pytorch.utilities.rank_zero import rank_zero_info
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def connect(self, model: "pl.LightningModule") -> None:
        super().connect(model)
        profiler = None if _context.siblings is None else getattr(model._trainer, "profiler", None)
        # Each of these records through one profiler for the whole process. Python's is such from 3.12 on.
        if isinstance(
            profiler, (PyTorchProfiler, AdvancedProfiler) if sys.version_info >= (3, 12) else PyTorchProfiler
        ):
            rank_zero_info(f"On TPU v2 and v3, `{type(profiler).__name__}` records the first rank of each process.")
            if _context.siblings.has_copy:  # changed in place, since the module may hold it too
                profiler.__class__ = PassThroughProfiler  # type: ignore[assignment]
