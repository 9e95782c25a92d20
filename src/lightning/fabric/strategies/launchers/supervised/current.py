"""The launch that the calling rank belongs to."""

import threading
from typing import Any


class _Current(threading.local):
    # The `_Launch`, or `None` in the main process and in a rank that `torchrun` has started
    launch: Any = None
    # The rank's `_RankProgress` on the board of that launch
    progress: Any = None


_current = _Current()
