"""Gives each rank of a process a job of its own."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple, Optional

import torch

from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.utilities.patches import index as shared
from lightning.fabric.utilities.random_streams import _separate_streams
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.two_ranks.copying import _copy_for_thread
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank


class _Siblings(NamedTuple):
    gate: threading.Barrier
    has_copy: bool  # of the job
    copies: dict[int, Any]  # of the first rank's tensors, by their `id`


class _Rank(threading.local):
    # Its `_Siblings`, where the process runs several ranks
    siblings: Any = None


_rank = _Rank()


class _SharedProcess:
    """Each worker process inherits one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ranks: list[int] = []
        self._gate: Optional[threading.Barrier] = None

    def enter(self, rank: int, job: _Job) -> _Job:
        """The lowest rank of a process works on the original objects, and any other on a copy."""
        import torch_xla.runtime as xr

        _set_thread_rank(rank)
        _PATCHES.apply(_When.TWO_RANKS)
        with self._lock:
            self._ranks.append(rank)
            self._gate = self._gate or threading.Barrier(xr.addressable_device_count())
        self._gate.wait()
        _rank.siblings = _Siblings(self._gate, rank != min(self._ranks), {})
        if _rank.siblings.has_copy:
            with self._lock:
                job = _copy_for_thread(job, job.loggers, _rank.siblings.copies)
                shared._PATCHES.apply(shared._When.RANKS)
                _separate_streams()
                _make_first_read()
        self._gate.wait()
        return job


def _make_first_read() -> None:
    """torch_xla sets up a counter for ``.item()`` without a lock, and crashes if two threads do so at once."""
    import torch_xla

    torch.ones(1).to(torch_xla.device()).item()


def _belongs_to_sibling(optimizers: Iterable[Any]) -> bool:
    """An optimizer in a global variable is not copied with the job, and holds the first rank's parameters."""
    copies = {} if _rank.siblings is None else _rank.siblings.copies
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return any(id(parameter) in copies for group in groups for parameter in group["params"])


def _refuse_optimizers_of_sibling(optimizers: Iterable[Any]) -> None:
    if _belongs_to_sibling(optimizers):
        raise RuntimeError(
            "This optimizer holds the parameters of another rank: on TPU v2 and v3, two ranks share the global"
            " variables of a process. Build it in the launched function, or pass it to `fabric.launch`."
        )


def _own_optimizers(optimizers: list, schedulers: list) -> tuple[list, list]:
    """Copies them if they are another rank's. Every rank must call this before it uses them."""
    if _belongs_to_sibling(optimizers):
        optimizers, schedulers = _copy_for_thread((optimizers, schedulers), [], _rank.siblings.copies)
    if _rank.siblings is not None:
        _rank.siblings.gate.wait()
    return optimizers, schedulers
