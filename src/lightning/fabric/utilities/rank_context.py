"""What a launcher offers to the code that runs on a rank.

All state of a rank is kept per thread, because a process can run several ranks. Any other such state is a
``threading.local`` in the module that owns it.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Optional

from lightning.fabric.utilities.overriding import _overriding

log = logging.getLogger(__name__)


class _RankContext(threading.local):
    # Told of each collective that the rank enters, which shows where it is when a job hangs
    on_collective: Callable[[str], None] = log.debug
    # Told of each batch that the rank fetches
    on_batch: Callable[[str], None] = log.debug


class _Host(threading.local):
    @staticmethod
    def exchange(value: Any, name: str, listens: bool = True) -> Optional[list[Any]]:
        """Every rank's small value, without a graph. ``None`` unless a launcher has given the ranks shared memory."""
        return None


_context = _RankContext()
_host = _Host()


def _refusing_collectives(reason: str) -> AbstractContextManager:
    def refuse(name: str) -> None:
        raise RuntimeError(f"A collective, {name}, would hang here. {reason}")

    return _overriding(_context, on_collective=refuse)
