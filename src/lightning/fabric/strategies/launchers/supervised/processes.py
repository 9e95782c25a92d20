"""What the system tells of a process."""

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
    with suppress(OSError), open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] != "Z"
    return False
