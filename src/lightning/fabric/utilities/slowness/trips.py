"""Records where a rank takes tensors from its device to the host: blocking reads, and operations run on the CPU."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

from lightning.fabric.utilities.slowness.user_line import _Origin, _origin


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


class _Recorder:
    """Appends to ``trips`` what the calling rank does between ``start`` and ``stop``, in a backward too."""

    def __init__(self) -> None:
        self.trips: list[_Trip] = []
        self._thread = threading.get_ident()

    def start(self) -> None:
        _recording.recorder = _Recording.recorder = self

    def stop(self) -> None:
        if vars(_recording).get("recorder") is self:
            del _recording.recorder
        if _Recording.recorder is self:
            _Recording.recorder = None

    def time(self, call: Callable[[], Any], fallbacks: frozenset[str]) -> Any:
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        origin = _origin(sys._getframe())
        if origin.user is None and threading.get_ident() != self._thread:
            origin = _origin(sys._current_frames().get(self._thread))
        self.trips.append(_Trip(origin, fallbacks, seconds))
        return result


class _Recording(threading.local):
    # The class holds the latest, for the threads of autograd
    recorder: Optional[Any] = None


_recording = _Recording()
