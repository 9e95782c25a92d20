"""Charges torch_xla's counts of graphs, reads and CPU fallbacks to the user's line that is running as they grow."""

import atexit
import sys
from collections import Counter
from types import FrameType
from typing import Any

from lightning_tpu.check.script.lines import describe
from lightning_tpu.edits.fabric.utilities.slowness.user_line import _Line, _owner

_READ = "aten::_local_scalar_dense"  # `item()`, which torch_xla lists among the fallbacks


class CostMeter:
    """Traces the calling thread. Only the user's frames report their lines, so the rest runs at nearly full speed."""

    def __init__(self) -> None:
        self._costs: list[list[str]] = []
        self._counts: Counter[str] = Counter()
        self._lines: list[_Line] = []  # of the traced frames, from the outermost
        atexit.register(self.stop)

    def start(self, with_callers: bool) -> None:
        """Forgets the costs so far. ``with_callers`` is for a loop of the user's, which is running already."""
        self._costs, self._counts, self._lines = [], _counts(), []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            frame.f_trace = None
            if with_callers and _is_users(frame):
                frame.f_trace = self._on_event
                self._lines.insert(0, _line(frame))
            frame = frame.f_back
        sys.settrace(self._on_call)

    def stop(self) -> None:
        sys.settrace(None)

    def take(self) -> list[list[str]]:
        """The kind and the line of each cost since the last call."""
        self._charge()
        costs, self._costs = self._costs, []
        return costs

    def _on_call(self, frame: FrameType, _event: str, _value: Any) -> Any:
        if not _is_users(frame):
            return None
        self._charge()
        self._lines.append(_line(frame))
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _value: Any) -> Any:
        self._charge()
        self._lines[-1:] = [] if event == "return" else [_line(frame)]
        return self._on_event

    def _charge(self) -> None:
        before, self._counts = self._counts, _counts()
        for kind in (self._counts - before).elements():
            self._costs.append([kind, describe(self._lines[-1] if self._lines else None)])


def _counts() -> Counter[str]:
    native = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    if native is None:
        return Counter()
    counts = Counter({name: native._xla_counter_value(name) for name in native._get_executed_fallback_ops()})
    del counts[_READ]
    counts["graph"] = sum(native._xla_counter_value(name) or 0 for name in ("CachedCompile", "UncachedCompile"))
    counts["read"] = (native._xla_metric_data("TransferFromDeviceTime") or [0])[0]
    return counts


def _is_users(frame: FrameType) -> bool:
    return _owner(frame.f_code.co_filename, frame.f_globals.get("__name__") or "") == "user"


def _line(frame: FrameType) -> _Line:
    return _Line(frame.f_code.co_filename, frame.f_lineno or 0)
