"""What takes a collective when a job spans several hosts, whose ranks share no memory and perhaps no disk."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, Optional

from fsspec.core import url_to_fs

from lightning.fabric.strategies.launchers.supervised.board import _own_board, _own_progress, _should_stop
from lightning.fabric.utilities.cloud_io import _is_local_file_protocol
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects

_SECONDS_BETWEEN_CHECKS = 2
_MAX_STEPS_BETWEEN_CHECKS = 50
_thread = threading.local()


def _is_pod() -> bool:
    """Whether the calling thread is a rank of a launch that has ranks on other hosts too."""
    if _own_progress() is None:
        return False
    import torch_xla.runtime as xr

    return xr.world_size() > len(_own_board().ranks)


def _ranks_stop_here(step: int, position: int, batches: Optional[int]) -> bool:
    """Whether a signal to any host has asked the job to stop. All ranks get their first ``True`` at the same place.

    Args:
        step: The optimizer step, for reports.
        position: See ``_should_stop``.
        batches: The training batches so far, or ``None`` at a place where hosts can't stop together.

    """
    progress = _own_progress()
    if progress is None or not _is_pod():
        return _should_stop(step, position)
    progress.step, progress.position = step, position
    # Asking waits for the device, so the ranks agree each time on when to ask next
    due, last_batches, last_time = getattr(_thread, "schedule", (0, None, 0.0))
    if batches is not None and batches >= due:
        now = time.monotonic()
        pace = 1.0 if last_batches is None else (batches - last_batches) * _SECONDS_BETWEEN_CHECKS / (now - last_time)
        signals, paces = zip(*_gather_objects((_own_board().stop.signal, pace), "check for a signal") or [])
        _thread.schedule = (batches + int(max(1, min(*paces, _MAX_STEPS_BETWEEN_CHECKS))), batches, now)
        if any(signals):
            _own_board().stop.signal = max(signals)
            progress.stopping = True
    return progress.stopping


def _differs_between_hosts(path: _PATH) -> bool:
    """Whether some host of a pod lacks rank 0's file, or has another one under its name."""
    if not _is_pod() or not _is_local_file_protocol(path):
        return False
    location = url_to_fs(str(path))[1]
    version = (os.path.getsize(location), os.path.getmtime(location)) if os.path.isfile(location) else None
    return len(set(_gather_objects(version, "comparison of files") or [])) > 1


def _from_rank_zero(function: Callable[[], Any]) -> Any:
    """Calls ``function`` on rank 0 alone, which has the files, and gives its result to every rank."""
    progress = _own_progress()
    return _broadcast_object(function() if progress is None or progress.rank == 0 else None, src=0)
