"""Lets a worker process say at once that it can't start the runtime."""

from collections.abc import Callable

from lightning.fabric.utilities.xla.start_up import _start_runtime

# `xmp.spawn` pickles the function that starts a process, so the real one reaches the workers here
_start: Callable[[int, int], None]


def _report_failed_starts(fail: Callable[[BaseException, int, int], None]) -> None:
    global _start
    from torch_xla._internal import pjrt

    initialize = pjrt.initialize_multiprocess

    def start(index: int, count: int) -> None:
        try:
            _start_runtime(index, count, initialize)
        except Exception as error:
            fail(error, index, count)

    _start, pjrt.initialize_multiprocess = start, _start_process


def _start_process(index: int, count: int) -> None:
    _start(index, count)
