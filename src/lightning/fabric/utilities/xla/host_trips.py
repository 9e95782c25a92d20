"""Tells torch_xla's reads from its fallbacks, and names the operator of a fallback."""

from collections.abc import Callable
from typing import Any

from typing_extensions import override

from lightning.fabric.utilities.slowness.trips import _Recorder, _recording
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.patches.trip_kernels import _switch_key


class _TripRecorder(_Recorder):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}

    @override
    def start(self) -> None:
        _PATCHES.apply(_When.RECORDING)
        self._counts = _count_fallbacks()
        super().start()
        _switch_key(True)

    @override
    def stop(self) -> None:
        if _recording.recorder is self:
            _switch_key(False)
        super().stop()

    def _record(self, call: Callable[[], Any], is_fallback: bool) -> Any:
        fallbacks: frozenset[str] = frozenset()
        if is_fallback:
            before, self._counts = self._counts, _count_fallbacks()
            fallbacks = frozenset(name for name, count in self._counts.items() if count > before.get(name, 0))
            if not fallbacks:  # a further argument of the same operation
                return call()
        return self.time(call, fallbacks)


def _count_fallbacks() -> dict[str, int]:
    import torch_xla.debug.metrics as metrics

    names = (name for name in metrics.executed_fallback_ops() if name != "aten::_local_scalar_dense")  # that is a read
    return {name: metrics.counter_value(name) or 0 for name in names}
