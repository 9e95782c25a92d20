"""The process that starts the workers. It leads a group, through which they and all that they start can be ended."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.channel import _pack_error
from lightning.fabric.strategies.launchers.supervised.launch import _Launch
from lightning.fabric.strategies.launchers.supervised.patches.index import _PATCHES, _When
from lightning.fabric.strategies.launchers.supervised.stall import _stack_signal
from lightning.fabric.strategies.launchers.supervised.worker import _Worker

_POLL_INTERVAL = 0.05  # seconds


def _spawn(launch: _Launch) -> None:
    os.setpgid(0, 0)
    _leave_job_control()
    _PATCHES.apply(_When.SPAWNER, launch)
    _handle_signals(launch)
    with suppress(Exception):  # output that waits in a buffer is lost when a worker is killed
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    threading.Thread(target=_watch_processes, args=(launch,), daemon=True).start()
    worker = _Worker(launch)
    try:
        launch.backend.spawn(worker.run_rank, worker.fail_to_start)
    except BaseException as error:
        packed = _pack_error(error, f"Starting the {launch.backend.name} workers", launch.classes)
        launch.worker_channels[-1].send("failed", time.monotonic(), None, *packed)
        threading.Event().wait()


def _leave_job_control() -> None:
    """A terminal stops a group that reads it from the background, unless it is not the group's controlling terminal."""
    import fcntl
    import termios

    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


def _handle_signals(launch: _Launch) -> None:
    spawner_pid = os.getpid()

    def request_stop(number: int, _frame: Any) -> None:
        if spawner_pid in (os.getpid(), os.getppid()):
            launch.board.request_stop(number)
        else:  # a process that a rank has started
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, request_stop)
    signal.signal(signal.SIGINT, request_stop)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    faulthandler.register(_stack_signal(), launch.stacks[1], all_threads=True)


def _watch_processes(launch: _Launch) -> None:
    """Reports each worker's start and end, and ends them all if the main process goes."""
    channel = launch.worker_channels[-1]
    workers: dict[Optional[int], Any] = {}
    looks = [time.monotonic()] * 3
    while os.getppid() == launch.main_pid:
        looks = [*looks[1:], time.monotonic()]
        for worker in multiprocessing.active_children():
            if worker.pid not in workers:
                workers[worker.pid] = worker
                channel.send("forked", worker.pid)
        for pid in [pid for pid, worker in workers.items() if worker.exitcode is not None]:
            # Of several failures, the earliest is reported. A dying worker makes other ranks fail just before it is
            # seen to end, so its death is dated back to the oldest of the last three looks at the workers.
            channel.send("exited", looks[0], pid, workers.pop(pid).exitcode)
        time.sleep(_POLL_INTERVAL)
    os.killpg(0, signal.SIGKILL)
