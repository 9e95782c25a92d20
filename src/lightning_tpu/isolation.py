"""Runs a function in a forked session, under a time limit, and sees that it leaves no process."""

import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn


def run_in_fork(function: Callable[[], str | None], time_limit: float) -> str | None:
    """Return what the function returned or raised, as text, or else how its process went wrong."""
    with tempfile.TemporaryFile("w+") as report:
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            _child(function, report)
        try:
            problem = _wait(pid, time_limit)
        finally:
            left = end_session(pid)
        report.seek(0)
        return problem + report.read() + (f"\nProcesses were left behind: {left}" if left else "") or None


def switch_threads_only_when_blocked() -> None:
    """For a test that runs without some fixes, so that a race which one of those removes can't decide its result.

    On v2 and v3, stock Lightning hangs if a thread is interrupted while it restores ``DataLoader``. A test that is
    about a race forces the order of its threads, and is not affected.

    """
    sys.setswitchinterval(1)


def _child(function: Callable[[], str | None], report: IO[str]) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGUSR2, report)
        report.write(function() or "")
    except BaseException:
        report.write(traceback.format_exc())
    finally:
        for stream in (report, sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(0)


def _wait(pid: int, time_limit: float) -> str:
    deadline = time.monotonic() + time_limit
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return f"The process ended with status {os.waitstatus_to_exitcode(status)}.\n" if status else ""
        time.sleep(0.01)
    os.kill(pid, signal.SIGUSR2)
    time.sleep(0.5)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return f"It hangs: it did not end within {time_limit} s.\n"


def session_members(session: int) -> list[int]:
    members = []
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with suppress(OSError):
            if name.isdigit():
                state, _, _, its_session = Path("/proc", name, "stat").read_text().rpartition(")")[2].split()[:4]
                members += [int(name)] if int(its_session) == session and state != "Z" else []
    return members


def end_session(session: int, patience: float = 3) -> list[int]:
    """Kill the processes of a session that don't end by themselves, and return their ids."""
    deadline = time.monotonic() + patience
    while (left := session_members(session)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for pid in left:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return left
