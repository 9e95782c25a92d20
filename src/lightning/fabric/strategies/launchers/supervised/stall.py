"""Notices when no rank of a launch makes progress, and tells where each one is."""

import math
import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Optional

from lightning.fabric.strategies.launchers.supervised.board import _RankProgress
from lightning.fabric.strategies.launchers.supervised.launch import _Launch

_REPORT_AFTER = 600  # seconds
_FRAME = re.compile(r'  File "(.*)", line (\S+) in (.*)')
_HOOK_CALLER = re.compile(r"_call_\w+_hooks?")
_LAUNCHER_FRAME = "run_rank"


def _stack_signal() -> int:
    """The signal on which a worker writes its stacks. The handler is native, so it needs no GIL."""
    return signal.SIGRTMIN + 5


def _stall_timeout(variable: str) -> Optional[float]:
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"`{variable}={text}` is not a positive number of seconds. Set it to one, or unset it.")


class _StallWatch:
    """Runs in the main process.

    Args:
        launch: What to watch.
        timeout: The seconds without progress after which the job fails.

    """

    def __init__(self, launch: _Launch, timeout: Optional[float]) -> None:
        self._backend = launch.backend
        self._board = launch.board
        self._prompts = launch.open_prompts
        self._stacks = launch.stacks[0]
        self._timeout = timeout
        self._ticks = 0
        self._since = time.monotonic()
        self._reported = False

    def check(self, pids: Iterable[int]) -> Optional[str]:
        """Returns a report once in a stall. Raises one when the time-out has passed."""
        ticks = sum(progress.ticks for progress in self._board.ranks)
        if ticks != self._ticks or self._prompts.value:
            self._ticks, self._since, self._reported = ticks, time.monotonic(), False
        idle = time.monotonic() - self._since
        if self._timeout is not None and idle >= self._timeout:
            raise TimeoutError(
                f"{self._report(idle, pids)}\nThe job was stopped, as `{self._backend.stall_variable}` asks."
            )
        if idle < _REPORT_AFTER or self._reported:
            return None
        self._reported = True
        return (
            f"{self._report(idle, pids)}\nThe job goes on, since a compilation can take this long. Set"
            f" `{self._backend.stall_variable}=<seconds>` to stop a stalled job."
        )

    def _report(self, idle: float, pids: Iterable[int]) -> str:
        started = self._board.started
        stacks = {pid: self._read_stacks(pid) for pid in {*pids, *(progress.pid for progress in started)}}
        groups = defaultdict(list)
        for progress in started:
            groups[_describe(progress, stacks[progress.pid].get(progress.thread, []))].append(progress.rank)
        sections = [
            f"{'Rank' if len(ranks) == 1 else 'Ranks'} {', '.join(map(str, ranks))}: {place}"
            for place, ranks in sorted(groups.items(), key=lambda group: len(group[1]))
        ]
        for pid in sorted(stacks.keys() - {progress.pid for progress in started}):
            frames = [frame for thread in stacks[pid].values() for frame in thread]
            sections.insert(0, f"Process {pid} has not started its ranks:\n{_format(frames)}")
        heading = f"No {self._backend.name} rank has made progress for {idle:.0f} s. The odd ones come first."
        return "\n\n".join([heading, *sections])

    def _read_stacks(self, pid: int) -> dict[int, list[tuple[str, ...]]]:
        """Each thread's frames, innermost first."""
        with suppress(ProcessLookupError):
            os.kill(pid, _stack_signal())
        data = b""
        while wait([self._stacks], 0.1 if data else 1):
            data += os.read(self._stacks, 2**16)
        parts = re.split(r"[Tt]hread (0x[0-9a-f]+)", data.decode(errors="replace"))
        return {int(thread, 16): _FRAME.findall(text) for thread, text in zip(parts[1::2], parts[2::2])}


def _describe(progress: _RankProgress, frames: list[tuple[str, ...]]) -> str:
    names = [name for _, _, name in frames]
    if _LAUNCHER_FRAME in names:
        frames = frames[: names.index(_LAUNCHER_FRAME)]
    hook = next((inner for inner, outer in zip(names, names[1:]) if _HOOK_CALLER.fullmatch(outer)), "none")
    collective = progress.collective.decode(errors="replace") or "none"
    return f"step {progress.step}, hook {hook}, last collective {collective}\n{_format(frames)}"


def _format(frames: list[tuple[str, ...]]) -> str:
    lines = [f'  File "{file}", line {line}, in {name}' for file, line, name in reversed(frames)]
    return "\n".join(lines) or "  (the process did not answer)"
