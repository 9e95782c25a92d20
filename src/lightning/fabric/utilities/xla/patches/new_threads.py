"""Lets the threads that a rank starts, and the tasks that it gives to a pool of threads, act for that rank."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any

from lightning.fabric.utilities.random_streams import _own
from lightning.fabric.utilities.xla.distributed.default import _default
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _thread

# The rest of a rank's state is about collectives, which only its own thread may run
_INHERITED = ((_thread, "rank"), (_own, "base"), (_own, "streams"), (_default, "group"))


def _pass_rank_to_new_threads() -> None:
    """Without this, a data loader's thread would take itself for the first device of the process."""
    _patch_thread_class()
    _patch_pools()


def _for_calling_rank(function: Callable) -> Callable:
    """Makes any thread that calls the result act for the present rank, from then on."""
    import torch_xla

    if _thread.rank is None:
        return function
    inherited, device = [getattr(state, name) for state, name in _INHERITED], torch_xla.device()

    def call_with_rank(*args: Any, **kwargs: Any) -> Any:
        for (state, name), value in zip(_INHERITED, inherited):
            setattr(state, name, value)
        torch_xla.device(device.index)
        return function(*args, **kwargs)

    return call_with_rank


def _patch_thread_class() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_rank(thread: Any) -> None:
        if _thread.rank is not None:
            run = _for_calling_rank(thread.run)

            def run_once() -> None:
                del thread.run
                run()

            thread.run = run_once
        start(thread)

    threading.Thread.start = start_with_rank  # type: ignore[method-assign,assignment]


def _patch_pools() -> None:
    """A pool in a global variable serves both ranks, whichever has started its threads."""

    def patch(cls: type, name: str) -> None:
        method = getattr(cls, name)

        @functools.wraps(method)
        def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args:
                return method(pool, _for_calling_rank(args[0]), *args[1:], **kwargs)
            return method(
                pool, **{key: _for_calling_rank(item) if key == "func" else item for key, item in kwargs.items()}
            )

        setattr(cls, name, submit)

    patch(ThreadPoolExecutor, "submit")
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):  # the other methods call these
        patch(ThreadPool, name)
