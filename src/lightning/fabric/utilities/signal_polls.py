"""How ranks that share no memory learn of a signal at the same step."""

import time
from collections.abc import Callable
from typing import Any, Optional

_SECONDS_BETWEEN_POLLS = 2
_MAX_STEPS_BETWEEN_POLLS = 50


class _Polls:
    """Asking waits for the device, so the ranks agree each time on when to ask next."""

    signal = 0  # that any rank has reported
    _due = 0
    _last: Optional[tuple[int, float]] = None

    def ask(self, batches: int, own_signal: int, gather: Callable[[Any, str], Any]) -> int:
        if batches >= self._due and not self.signal:
            now, pace = time.monotonic(), 1.0
            if self._last is not None:
                pace = (batches - self._last[0]) * _SECONDS_BETWEEN_POLLS / (now - self._last[1])
            signals, paces = zip(*gather((own_signal, pace), "check for a signal"))
            self._due, self._last = batches + int(max(1, min(*paces, _MAX_STEPS_BETWEEN_POLLS))), (batches, now)
            self.signal = max(signals)
        return self.signal
