"""Runs a function in a forked session, under a time limit, and sees that it leaves no process."""

import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import pytest

SKIPPED = "skipped: "


def run_in_fork(function, time_limit):
    """Returns None, or what went wrong."""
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
        text = report.read()
    if text.startswith(SKIPPED):
        pytest.skip(text.removeprefix(SKIPPED))
    return problem + text or (f"Processes were left behind: {left}" if left else None)


def _child(function, report):
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGUSR2, report)
        function()
    except pytest.skip.Exception as skip:
        report.write(SKIPPED + skip.msg)
    except BaseException:
        report.write(traceback.format_exc())
    finally:
        for stream in (report, sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(0)


def _wait(pid, time_limit):
    deadline = time.monotonic() + time_limit
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return f"The test's process ended with status {os.waitstatus_to_exitcode(status)}.\n" if status else ""
        time.sleep(0.01)
    os.kill(pid, signal.SIGUSR2)
    time.sleep(0.5)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return f"The test hangs: it did not end within {time_limit} s.\n"


def session_members(session):
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                members.append(int(stat.parent.name))
    return members


def end_session(session, patience=3):
    """Kills the processes of a session that don't end by themselves, and returns their ids."""
    deadline = time.monotonic() + patience
    while (left := session_members(session)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for pid in left:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return left
