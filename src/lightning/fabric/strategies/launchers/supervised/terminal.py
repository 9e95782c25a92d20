"""Lets rank 0 read the terminal, as a debugger does, while Ctrl-C still goes to the main process."""

import builtins
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lightning.fabric.utilities.rank_zero import rank_zero_only


def _leave_job_control() -> None:
    """A terminal stops a group that reads it from the background, unless it is not the group's controlling terminal."""
    import fcntl
    import termios

    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


def _connect_input(open_prompts: Any) -> None:
    """For rank 0's process. ``multiprocessing`` gives its children an empty input."""
    with suppress(OSError):
        sys.stdin = os.fdopen(0, closefd=False)
    read_line = builtins.input

    def wait_for_user(*prompt: Any) -> str:
        open_prompts.value += 1
        try:
            return read_line(*prompt)
        finally:
            open_prompts.value -= 1

    builtins.input = wait_for_user


class _RankZeroBreakpoints:
    """Stands in for ``sys.breakpointhook``, since several debuggers can't share one terminal."""

    def __init__(self) -> None:
        self._hook = sys.breakpointhook
        self._has_told = False

    @property
    def __call__(self) -> Callable:  # a method would be the frame in which the debugger stops
        return self._hook if rank_zero_only.rank == 0 else self._skip

    def _skip(self, *_: Any, **__: Any) -> None:
        if not self._has_told and os.environ.get("PYTHONBREAKPOINT") != "0":
            self._has_told = True
            print(f"Rank {rank_zero_only.rank} passes `breakpoint()`: only rank 0 stops there.", file=sys.stderr)
