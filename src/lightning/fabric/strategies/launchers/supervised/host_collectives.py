"""Collectives for ranks that all share a host, which need neither the devices nor padding."""

import pickle
import time
from collections.abc import Collection
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.tensor_pickler import _to_bytes

_PATIENCE = 2.0  # seconds that a waiting rank holds back its graph, until that has proved to hold up the others


def _gather_on_host(obj: Any, name: str, skip: Collection[int] = ()) -> Optional[list[Any]]:
    """Returns every rank's object on rank 0, in rank order and with tensors on the CPU, and ``None`` elsewhere.

    A sender waits only while its socket is full, so it can't get far ahead of rank 0.

    Args:
        obj: What this rank contributes.
        name: For stall reports.
        skip: Ranks that don't make this call, and whose entries are ``None``.

    """
    launch, rank = _current.launch, _current.progress.rank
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
    if _current.progress is None or _spans_hosts() or not 0 <= src < _current.launch.world_size:
        return None
    _current.launch.backend.flush()
    flags = _exchange_on_host(obj if isinstance(obj, bool) else None, f"broadcast(src={src})")
    return flags[src] if flags else None


def _exchange_on_host(value: Any, name: Optional[str]) -> Optional[list[Any]]:
    """Every rank's small value in rank order, or ``None`` if there are several hosts or a value is too large.

    It goes through shared memory, so it neither ends the current graph nor waits for the device.
    An exchange without a name is part of a collective on the devices, which has reported its own.

    """
    progress = _current.progress
    if progress is None or _spans_hosts():
        return None
    if name is not None:
        _context.on_collective(name)
    turn = progress.exchanges + 1
    slot, message = progress.messages[turn % 2], pickle.dumps((name, [value]))
    slot.raw = message if len(message) <= len(slot) else pickle.dumps((name, []))
    progress.exchanges = turn
    if _all_have_posted(turn):
        for bell in _current.launch.board.bells:
            bell.release()
    _wait_for_turn(turn)
    ranks = _current.launch.board.started
    names, values = zip(*(pickle.loads(other.messages[turn % 2]) for other in ranks))  # noqa: S301
    if len(set(names)) > 1:
        places = (its or f"on the devices, in or after {other.collective.decode()}" for its, other in zip(names, ranks))
        listing = "".join(f"\n  rank {rank}: {place}" for rank, place in enumerate(places))
        raise RuntimeError(
            f"The ranks have entered mismatched collectives:{listing}\nEvery rank must run the same number of training"
            " batches, and make the same calls to `backward`, `step`, `barrier`, `broadcast` and `save_checkpoint`."
        )
    return [its[0] for its in values] if all(values) else None


def _wait_for_turn(turn: int) -> None:
    progress, launch = _current.progress, _current.launch
    patience, start = _PATIENCE / 4**progress.rescues, time.monotonic()
    flushed, bell = None, launch.board.bells[progress.local_rank]
    while bell.acquire(block=False):
        pass
    while not _all_have_posted(turn):
        if time.monotonic() - start > patience and flushed is None and launch.backend.has_pending_collectives():
            # Another rank may be reading the result of a collective that is still in this rank's graph
            launch.backend.flush()
            flushed = time.monotonic()
        bell.acquire(timeout=1e-3 + patience / 100)
    if flushed is not None and time.monotonic() - flushed < patience:
        progress.rescues += 1


def _all_have_posted(turn: int) -> bool:
    return all(other.exchanges >= turn for other in _current.launch.board.ranks)
