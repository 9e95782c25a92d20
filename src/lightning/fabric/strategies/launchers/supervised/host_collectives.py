"""Collectives for ranks that all share a host, which need neither the devices nor padding."""

import pickle
import time
from collections.abc import Collection
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.tensor_pickler import _to_bytes


def _gather_on_host(obj: Any, name: str, skip: Collection[int] = ()) -> Optional[list[Any]]:
    """Returns every rank's object on rank 0, in rank order and with tensors on the CPU, and ``None`` elsewhere.

    A sender waits only while its socket is full, so it can't get far ahead of rank 0.

    Args:
        obj: What this rank contributes.
        name: For stall reports.
        skip: Ranks that don't make this call, and whose entries are ``None``.

    """
    launch, rank = _context.launch, _context.progress.rank
    _context.on_collective(name)
    launch.backend.flush()
    data = _to_bytes(obj)
    links = {other.rank: link for other, link in zip(launch.board.ranks, launch.links_to_rank_zero)}
    if rank != 0:
        links[rank][1].send(pickle.PickleBuffer(data))
        return None
    received = [pickle.loads(data)]  # noqa: S301
    for other in range(1, len(links)):
        received.append(None if other in skip else pickle.loads(links[other][0].receive()[0]))  # noqa: S301
    return received


def _broadcast_flag(obj: Any, src: int) -> Optional[bool]:
    """The object of rank ``src`` if it is a ``bool``. Gives ``None`` if it is not, or if there are several hosts."""
    progress, launch = _context.progress, _context.launch
    if progress is None or _spans_hosts() or not 0 <= src < len(launch.board.ranks):
        return None
    _context.on_collective(f"broadcast(src={src})")
    launch.backend.flush()
    turn = progress.exchanges + 1
    progress.flags[turn % 2] = obj if isinstance(obj, bool) else -1
    progress.exchanges = turn
    pause = 1e-5
    while any(other.exchanges < turn for other in launch.board.ranks):
        time.sleep(pause)
        pause = min(2 * pause, 1e-3)
    received = next(other.flags[turn % 2] for other in launch.board.ranks if other.rank == src)
    return None if received < 0 else bool(received)
