"""Gives each rank of a process a job of its own."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple, Optional

import torch

from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.xla.two_ranks.copying import _copy_for_thread
from lightning.fabric.utilities.xla.two_ranks.new_threads import _pass_rank_to_new_threads
from lightning.fabric.utilities.xla.two_ranks.random_streams import _separate_streams
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank


class _Siblings(NamedTuple):
    gate: threading.Barrier
    has_copy: bool  # of the job
    copies: dict[int, Any]  # of the first rank's tensors, by their `id`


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
        _pass_rank_to_new_threads()
        with self._lock:
            self._ranks.append(rank)
            self._gate = self._gate or threading.Barrier(xr.addressable_device_count())
        self._gate.wait()
        _context.siblings = _Siblings(self._gate, rank != min(self._ranks), {})
        if _context.siblings.has_copy:
            with self._lock:
                job = _copy_for_thread(job, job.loggers, _context.siblings.copies)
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
    copies = {} if _context.siblings is None else _context.siblings.copies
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
        optimizers, schedulers = _copy_for_thread((optimizers, schedulers), [], _context.siblings.copies)
    if _context.siblings is not None:
        _context.siblings.gate.wait()
    return optimizers, schedulers
