import functools
import threading
from collections.abc import Callable
from typing import Any


def _once(function: Callable[[], Any]) -> Callable[[], None]:
    """Runs ``function`` at the first call in a process, and keeps its result alive. A second rank waits for that."""
    lock, cached = threading.Lock(), functools.cache(function)

    @functools.wraps(function)
    def run() -> None:
        with lock:
            cached()

    return run
