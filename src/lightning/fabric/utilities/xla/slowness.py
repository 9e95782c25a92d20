"""Follows rank 0's steps on XLA, and warns once of each thing that slows them."""

from typing import Optional

from typing_extensions import override

from lightning.fabric.utilities.slowness.watch import _Slowness, _SlownessWatch
from lightning.fabric.utilities.xla.host_trips import _TripRecorder
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _shares_process


class _XLASlowness(_Slowness):
    hint = " `PT_XLA_DEBUG_LEVEL=1` prints the cause of each compilation."

    def __init__(self) -> None:
        import torch_xla.debug.metrics as metrics

        super().__init__()
        self._metrics = metrics
        self._compilations, self._compile_seconds = 0, 0.0

    @override
    def _new_recorder(self) -> Optional[_TripRecorder]:
        """TorchDynamo would trace its graphs again for the recorder's dispatch key."""
        return None if self._metrics.counter_value("DynamoExtractCompiledGraph") else _TripRecorder()

    @override
    def _count_compilations(self) -> int:
        return self._metrics.counter_value("UncachedCompile") or 0

    @override
    def _most_graphs(self, may_train: bool) -> int:
        return 24 if _shares_process() else 12

    @override
    def _new_compile_seconds(self) -> Optional[float]:
        """Two ranks of a process add to one total, and may compile at the same time."""
        before, self._compilations = self._compilations, self._count_compilations()
        if self._compilations == before:
            return None
        total = (self._metrics.metric_data("CompileTime") or (0, 0))[1] / 1e9  # too slow to ask for on every step
        seconds, self._compile_seconds = max(0.0, total - self._compile_seconds), total
        return seconds if self._compilations > before else None  # the user may have cleared the counters


_XLA_STEP_WATCH = _SlownessWatch(_XLASlowness)
