"""Notices a step that compiles over and over. On a chip that may take hours, so the warning comes during the step."""

import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Optional

from lightning.fabric.utilities.slowness.user_line import _Origin, _origin

_PERIOD = 0.05  # seconds between looks


class _Step(NamedTuple):
    stage: str
    limit: int  # the most graphs that an ordinary first step compiles
    count_before: int


class _Bursts:
    """Watches the thread that makes it.

    Args:
        count: How many graphs the process has compiled.
        warn: Is called at most once, and perhaps from another thread.

    """

    def __init__(self, count: Callable[[], int], warn: Callable[[str], None]) -> None:
        self._count, self._warn = count, warn
        self._step: Optional[_Step] = None
        self._lines: Counter[_Origin] = Counter()
        self._warned = threading.Lock()
        arguments = weakref.ref(self), threading.get_ident()
        threading.Thread(target=_look_on, args=arguments, name="compilations", daemon=True).start()

    def begin_step(self, stage: str, limit: int) -> None:
        self._step, self._lines = _Step(stage, limit, self._count()), Counter()

    def end_step(self) -> None:
        self.check()
        self._step = None

    def check(self, thread: Optional[int] = None) -> None:
        """Given the stepping thread, it also notes which line that is on."""
        if (step := self._step) is None or self._warned.locked():
            return
        graphs = self._count() - step.count_before
        if graphs > 1 and thread is not None:
            origin = _origin(sys._current_frames().get(thread))
            if origin.user and not origin.is_lightning:
                self._lines[origin._replace(library=None)] += 1
        if graphs > step.limit and step is self._step and self._warned.acquire(blocking=False):
            place = "".join(f", mostly at {line}" for line, _ in self._lines.copy().most_common(1))
            self._warn(
                f"{step.stage} has compiled over {step.limit} graphs within one step{place}. Each new shape in a loop"
                " needs its own, as when `generate` appends a token. Fill a tensor of one size at a position that is a"
                " tensor, as `examples/generate.py` does, or run the loop on the CPU."
            )


def _look_on(bursts: Callable[[], Optional[_Bursts]], thread: int) -> None:
    while threading.main_thread().is_alive() and (alive := bursts()) is not None:  # not while a runtime shuts down
        alive.check(thread)
        del alive
        time.sleep(_PERIOD)
