"""Records where a rank takes tensors from its device to the host: blocking reads, and operations run on the CPU."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.patches.trip_kernels import _start_recording, _stop_recording
from lightning.fabric.utilities.xla.user_line import _Origin, _origin

_OWN_FRAMES = (__name__, _start_recording.__module__, "torch._dynamo.eval_frame")


class _Trip(NamedTuple):
    """One read or fallback. Lightning's transfer for the progress bar and the loggers goes through no operator.

    Attributes:
        origin: The lines that have caused it.
        fallbacks: Empty for a read. Otherwise the operator, such as ``aten::nonzero``, and any that the other rank of
            the process has fallen back on meanwhile.
        seconds: How long the rank has waited for the tensors, which includes compiling and running their graph.

    """

    origin: _Origin
    fallbacks: frozenset[str]
    seconds: float


class _TripRecorder:
    """Appends to ``trips`` what the calling rank does between ``start`` and ``stop``, in a backward too."""

    def __init__(self) -> None:
        self.trips: list[_Trip] = []
        self._thread = threading.get_ident()
        self._counts: dict[str, int] = {}

    def start(self) -> None:
        _PATCHES.apply(_When.RECORDING)
        self._counts = _count_fallbacks()
        _start_recording(self)

    def stop(self) -> None:
        _stop_recording(self)

    def _record(self, call: Callable[[], Any], is_fallback: bool) -> Any:
        fallbacks: frozenset[str] = frozenset()
        if is_fallback:
            before, self._counts = self._counts, _count_fallbacks()
            fallbacks = frozenset(name for name, count in self._counts.items() if count > before.get(name, 0))
            if not fallbacks:  # a further argument of the same operation
                return call()
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        frame = sys._getframe()
        while frame.f_back is not None and frame.f_globals.get("__name__") in _OWN_FRAMES:
            frame = frame.f_back
        origin = _origin(frame)
        if origin.user is None and threading.get_ident() != self._thread:
            origin = _origin(sys._current_frames().get(self._thread))
        self.trips.append(_Trip(origin, fallbacks, seconds))
        return result


def _count_fallbacks() -> dict[str, int]:
    import torch_xla.debug.metrics as metrics

    names = (name for name in metrics.executed_fallback_ops() if name != "aten::_local_scalar_dense")  # that is a read
    return {name: metrics.counter_value(name) or 0 for name in names}
