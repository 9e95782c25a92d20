"""Lets the threads that a rank starts act for that rank."""

import functools
import threading
from typing import Any

from lightning.fabric.utilities.rank_context import _context

_lock = threading.Lock()
# What else the context holds is about collectives, which only the rank's own thread may run
_INHERITED = ("rank", "streams", "process_group")


def _pass_rank_to_new_threads() -> None:
    """Without this, a data loader's thread would take itself for the first device of the process."""
    with _lock:
        _patch_thread_class()


@functools.cache
def _patch_thread_class() -> None:
    import torch_xla

    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_rank(thread: Any) -> None:
        if _context.rank is not None:
            inherited = {name: value for name, value in vars(_context).items() if name in _INHERITED}
            device, run = torch_xla.device(), thread.run

            def run_with_rank() -> None:
                del thread.run
                vars(_context).update(inherited)
                torch_xla.device(device.index)
                run()

            thread.run = run_with_rank
        start(thread)

    threading.Thread.start = start_with_rank  # type: ignore[method-assign,assignment]
