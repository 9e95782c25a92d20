"""Keeps a loader's workers alive when a machine that shuts down sends SIGTERM to every process."""

import signal
from typing import Any

_GRACE = 90  # seconds, in which the rank ends its step and saves. Its loader then ends the workers as usual.


def _delay_sigterm() -> None:
    from torch.utils.data._utils import signal_handling

    module: Any = signal_handling
    set_handlers = module._set_worker_signal_handlers

    def set_with_grace() -> None:
        set_handlers()
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_GRACE))

    module._set_worker_signal_handlers = set_with_grace
