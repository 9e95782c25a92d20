"""Shared memory through which the ranks of a host show their progress, and agree on where to stop."""

import ctypes
import mmap
import multiprocessing
import os
import threading
from typing import Any

from lightning.fabric.strategies.launchers.supervised.current import _current


class _RankProgress(ctypes.Structure):
    """What one rank has published. It can be read while that rank is stuck, even with the GIL held."""

    _fields_ = (
        ("pid", ctypes.c_int64),  # 0 until the rank has started
        ("thread", ctypes.c_uint64),
        ("rank", ctypes.c_int64),
        ("local_rank", ctypes.c_int64),
        ("ticks", ctypes.c_int64),  # grows whenever the rank gets something done
        ("batches", ctypes.c_int64),
        ("step", ctypes.c_int64),
        ("position", ctypes.c_int64),  # the last point at which the rank could have stopped, and went on
        ("stopping", ctypes.c_bool),
        ("collective", ctypes.c_char * 127),
        ("exchanges", ctypes.c_int64),
        ("messages", ctypes.c_char * 2**16 * 2),  # two slots, since a rank can be one exchange ahead of the others
        ("rescues", ctypes.c_int64),  # how often it had to start its graph early, to free waiting ranks
    )

    def on_batch(self, _message: str) -> None:
        self.ticks += 1
        self.batches += 1

    def on_collective(self, name: str) -> None:
        self.ticks += 1
        self.collective = name.encode()[:126]


class _StopRequest(ctypes.Structure):
    _fields_ = (("signal", ctypes.c_int64), ("position", ctypes.c_int64))


class _ProgressBoard:
    """Made before the workers are forked."""

    def __init__(self, size: int) -> None:
        self.ranks: Any = (_RankProgress * size).from_buffer(mmap.mmap(-1, ctypes.sizeof(_RankProgress) * size))
        self.stop = _StopRequest.from_buffer(mmap.mmap(-1, ctypes.sizeof(_StopRequest)))
        # Each rank's is released by the last rank to post a message. None is ever held, so a rank may die at any time.
        self.bells = [multiprocessing.get_context("fork").Semaphore(0) for _ in range(size)]

    @property
    def started(self) -> list[_RankProgress]:
        return sorted((progress for progress in self.ranks if progress.pid), key=lambda progress: progress.rank)

    def join(self, local_rank: int, global_rank: int) -> _RankProgress:
        """The entry in which the calling thread publishes its progress."""
        progress = self.ranks[local_rank]
        progress.rank, progress.local_rank = global_rank, local_rank
        progress.thread, progress.pid = threading.get_ident(), os.getpid()
        return progress

    def request_stop(self, signal_number: int) -> None:
        self.stop.signal = self.stop.signal or signal_number

    def settle_stop(self) -> None:
        """Picks the first position that no rank has passed. Ranks that have seen the request wait for this."""
        self.stop.position = max(progress.position for progress in self.ranks) + 1


def _speaks_for_host() -> bool:
    """Whether the calling rank is the lowest of its host, whose results and state the main process takes."""
    return _current.progress.rank == _current.launch.board.started[0].rank


def _spans_hosts() -> bool:
    """Whether the calling rank's launch has ranks that are not on its board."""
    return _current.launch.world_size > len(_current.launch.board.ranks)


def _tick() -> None:
    """Shows that the calling rank is getting something done."""
    if _current.progress is not None:
        _current.progress.ticks += 1
