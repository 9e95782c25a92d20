"""Shares the terminal between the workers: rank 0 may read it, as a debugger does, and any rank may draw a bar."""

import builtins
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lightning.fabric.utilities.rank_zero import rank_zero_only


def _connect_input(launch: Any) -> None:
    """For rank 0's process. ``multiprocessing`` gives its children an empty input."""
    with suppress(OSError):
        sys.stdin = os.fdopen(0, closefd=False)
    read_line, open_prompts = builtins.input, launch.open_prompts

    def wait_for_user(*prompt: Any) -> str:
        open_prompts.value += 1
        try:
            return read_line(*prompt)
        finally:
            open_prompts.value -= 1

    builtins.input = wait_for_user


def _give_tqdm_a_local_lock(_launch: Any) -> None:
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.set_lock(threading.RLock())


def _break_on_rank_zero(_launch: Any) -> None:
    sys.breakpointhook = _RankZeroBreakpoints()


class _RankZeroBreakpoints:
    """Stands in for ``sys.breakpointhook``."""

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
