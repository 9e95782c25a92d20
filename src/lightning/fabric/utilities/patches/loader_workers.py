"""Keeps a loader's workers alive when a machine that shuts down sends SIGTERM to every process."""

import os
import signal
from multiprocessing.popen_fork import Popen
from typing import Any

_GRACE = 90  # seconds, in which the rank ends its step and saves. Its loader then ends the workers as usual.


def _delay_sigterm() -> None:
    from torch.utils.data._utils import signal_handling

    module: Any = signal_handling
    set_handlers, terminate = module._set_worker_signal_handlers, Popen.terminate
    # A handler is not told who sent SIGTERM, so a parent sends this too. Other processes ignore it by default.
    from_parent = signal.SIGURG

    def set_with_grace() -> None:
        set_handlers()
        signal.signal(from_parent, lambda *_: os._exit(0))
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_GRACE))

    def terminate_as_parent(child: Any) -> None:
        child._send_signal(from_parent)
        terminate(child)

    module._set_worker_signal_handlers = set_with_grace
    Popen.terminate = terminate_as_parent  # type: ignore[assignment]
