"""What the system tells of a process."""

import glob
import os
import signal
from contextlib import suppress
from typing import Any


def _describe_exit(status: Any) -> str:
    if status >= 0:
        return f"exited with status {status}."
    hint = ""
    if -status == signal.SIGKILL:
        hint = " The system does that when it runs out of memory: each rank holds its own copy of the model and data."
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}.{hint}"


def _is_running(pid: int) -> bool:
    """Its files stay open until its last thread has ended, which can be long after its main thread has."""
    return any(_status(thread)[0] not in "ZX" for thread in glob.glob(f"/proc/{pid}/task/*"))


def _is_paused(pid: int) -> bool:
    return _status(f"/proc/{pid}")[0] in "Tt"


def _running_members(group: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if _status(f"/proc/{pid}")[1] == group and _is_running(pid)]


def _status(folder: str) -> tuple[str, int]:
    """The state and the process group of a process or thread."""
    with suppress(OSError, ValueError), open(f"{folder}/stat", "rb") as file:
        state, _, group = file.read().rpartition(b")")[2].split()[:3]
        return state.decode(), int(group)
    return "X", 0
