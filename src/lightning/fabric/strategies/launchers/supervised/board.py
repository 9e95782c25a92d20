"""Shared memory through which the ranks of a host show their progress, and agree on where to stop."""

import ctypes
import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Optional

_thread = threading.local()


class _RankProgress(ctypes.Structure):
    """What one rank has published. It can be read while that rank is stuck, even with the GIL held."""

    _fields_ = (
        ("pid", ctypes.c_int64),  # 0 until the rank has started
        ("thread", ctypes.c_uint64),
        ("rank", ctypes.c_int64),
        ("ticks", ctypes.c_int64),  # grows whenever the rank gets something done
        ("batches", ctypes.c_int64),
        ("step", ctypes.c_int64),
        ("position", ctypes.c_int64),  # the last point at which the rank could have stopped, and went on
        ("stopping", ctypes.c_bool),
        ("collective", ctypes.c_char * 127),
        ("exchanges", ctypes.c_int64),
        ("flags", ctypes.c_int8 * 2),  # of the last two exchanges, since a rank can be one ahead of the others
    )


class _StopRequest(ctypes.Structure):
    _fields_ = (("signal", ctypes.c_int64), ("position", ctypes.c_int64))


class _ProgressBoard:
    """Made before the workers are forked."""

    def __init__(self, size: int) -> None:
        self.ranks: Any = (_RankProgress * size).from_buffer(mmap.mmap(-1, ctypes.sizeof(_RankProgress) * size))
        self.stop = _StopRequest.from_buffer(mmap.mmap(-1, ctypes.sizeof(_StopRequest)))

    @property
    def started(self) -> list[_RankProgress]:
        return sorted((progress for progress in self.ranks if progress.pid), key=lambda progress: progress.rank)

    def join(self, local_rank: int, global_rank: int) -> None:
        """Makes the calling thread publish its progress here."""
        progress = self.ranks[local_rank]
        progress.rank, progress.thread, progress.pid = global_rank, threading.get_ident(), os.getpid()
        _thread.board, _thread.progress = self, progress

    def request_stop(self, signal_number: int) -> None:
        self.stop.signal = self.stop.signal or signal_number

    def settle_stop(self) -> None:
        """Picks the first position that no rank has passed. Ranks that have seen the request wait for this."""
        self.stop.position = max(progress.position for progress in self.ranks) + 1


def _own_progress() -> Optional[_RankProgress]:
    """The calling rank's entry, or ``None`` outside the launcher's workers."""
    return getattr(_thread, "progress", None)


def _own_board() -> _ProgressBoard:
    return _thread.board


@contextmanager
def _alone() -> Iterator[None]:
    """Inside, the calling thread does not count as one of several ranks."""
    progress, _thread.progress = _own_progress(), None
    try:
        yield
    finally:
        _thread.progress = progress


def _speaks_for_host() -> bool:
    """Whether the calling rank is the lowest of its host, whose results and state the main process takes."""
    return _thread.progress.rank == _thread.board.started[0].rank


def _is_one_host(world_size: int) -> bool:
    """Whether the calling rank shares its board with all the others."""
    return _own_progress() is not None and len(_thread.board.ranks) == world_size


@contextmanager
def _without_collectives(reason: str) -> Iterator[None]:
    _thread.refusal = reason
    try:
        yield
    finally:
        _thread.refusal = ""


def _collectives_are_off() -> bool:
    return bool(getattr(_thread, "refusal", ""))


def _tick(collective: Optional[str] = None, batches: int = 0) -> None:
    """Notes progress, or the start of a collective."""
    if collective is not None and _collectives_are_off():
        raise RuntimeError(f"A collective, {collective}, would hang here. {_thread.refusal}")
    progress = _own_progress()
    if progress is not None:
        progress.ticks += 1
        progress.batches += batches
        if collective is not None:
            progress.collective = collective.encode()[:126]


def _should_stop(step: int, position: int) -> bool:
    """Whether a signal has asked the job to stop. All ranks of a host get their first ``True`` at the same position.

    Args:
        step: The optimizer step, for reports.
        position: Names the point that the rank has reached. It grows, and all ranks pass through the same values.

    """
    progress = _own_progress()
    if progress is None:
        return False
    stop, passed = _thread.board.stop, progress.position
    # Published before the request is read, so that `settle_stop` can't pick a position that this rank has passed
    progress.step, progress.position = step, max(passed, position)
    if position > passed:
        progress.ticks += 1
    if not stop.signal:
        return False
    progress.position = passed
    while not stop.position:
        time.sleep(0.005)
    progress.stopping |= position >= stop.position
    return progress.stopping


def _exchange_flag(flag: Optional[bool], src: int, world_size: int) -> Optional[bool]:
    """Waits for all ranks and returns the flag of rank ``src``, without a device. Gives ``None`` on several hosts."""
    if not _is_one_host(world_size):
        return None
    progress = _thread.progress
    turn = progress.exchanges + 1
    progress.flags[turn % 2] = -1 if flag is None else flag
    progress.exchanges = turn
    pause = 1e-5
    while any(other.exchanges < turn for other in _thread.board.ranks):
        time.sleep(pause)
        pause = min(2 * pause, 1e-3)
    received = next(other.flags[turn % 2] for other in _thread.board.ranks if other.rank == src)
    return None if received < 0 else bool(received)
