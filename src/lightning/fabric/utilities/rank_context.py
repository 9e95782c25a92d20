"""The state of a rank, kept per thread because a process can run several ranks."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Optional

from lightning.fabric.utilities.overriding import _overriding

log = logging.getLogger(__name__)


class _RankContext(threading.local):
    # Set where the process runs several ranks
    rank: Optional[int] = None
    # The rank's own CPU generators, where another rank of the process has the global ones
    streams: Any = None
    # The other ranks of the process, and what this one has copied of their job
    siblings: Any = None
    # The default group of `torch.distributed`, where it is not the one of the whole process
    process_group: Any = None

    # Told of each collective that the rank enters, which shows where it is when a job hangs
    on_collective: Callable[[str], None] = log.debug
    # Told of each batch that the rank fetches
    on_batch: Callable[[str], None] = log.debug
    # The supervised launch that the rank belongs to
    launch: Any = None
    # The rank's entry on that launch's board
    progress: Any = None
    # When the hosts next compare their signals, and when they last did
    signal_schedule: tuple[int, Optional[int], float] = (0, None, 0.0)

    # Whether metrics cover all ranks
    syncs_metrics: bool = False
    # While a metric computes on the host, the device that its result goes to
    metric_device: Any = None
    # That result, once it is there
    metric_result: Any = None
    # Whether the current graph is left open for the next batch's step
    continues_graph: bool = False
    # Whether collectives are left in the current graph, instead of starting it
    defers_collectives: bool = False
    # The `pin_layout` of the last all-reduce
    pins_layout: bool = True
    # Whether the current graph holds a collective
    has_pending_collectives: bool = False
    # Tells which weights' gradients have changed on any rank, or gives `None` if only the devices can find that out
    agree_on_gradients: Optional[Callable[[dict[Any, str], list[Any]], Optional[list[Any]]]] = None
    # The names of the weights that all ranks had when they last compared them
    agreed_layout: tuple[str, ...] = ()
    # Whether a read of a tensor starts such a graph first
    watches_reads: bool = False
    # Whether a backward leaves the gradients as they are on this rank
    accumulates_gradients: bool = False
    # During a backward, the gradient that has last left a checkpointed part of the model
    last_gradient: Any = None

    # What is recording the rank's reads and CPU fallbacks
    trip_recorder: Any = None
    # What is known of the rank's steps so far, to explain why they are slow
    slowness: Any = None


_context = _RankContext()


def _refusing_collectives(reason: str) -> AbstractContextManager:
    def refuse(name: str) -> None:
        raise RuntimeError(f"A collective, {name}, would hang here. {reason}")

    return _overriding(_context, on_collective=refuse)
