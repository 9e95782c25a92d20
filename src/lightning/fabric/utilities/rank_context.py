"""What a launcher offers to the code that runs on a rank.

All state of a rank is kept per thread, because a process can run several ranks. Any other such state is a
``threading.local`` in the module that owns it.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any, Optional

log = logging.getLogger(__name__)


class _RankContext(threading.local):
    # Told of each collective that the rank enters, which shows where it is when a job hangs
    on_collective: Callable[[str], None] = log.debug
    # Told of each batch that the rank fetches
    on_batch: Callable[[str], None] = log.debug


class _Host(threading.local):
    @staticmethod
    def exchange(value: Any, name: Optional[str]) -> Optional[list[Any]]:
        """Every rank's small value, without a graph. ``None`` unless a launcher has given the ranks shared memory."""
        return None


class _Collectives(threading.local):
    """Sees also those that a script runs past the strategy."""

    count = 0
    # Makes the error that a collective raises, where it would wait for ranks that never come
    error: Optional[Callable[[str], BaseException]] = None

    def enter(self, name: str) -> None:
        if self.error is not None:
            raise self.error(name)
        self.count += 1


_context = _RankContext()
_collectives = _Collectives()
_host = _Host()
