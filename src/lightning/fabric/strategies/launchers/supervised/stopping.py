"""How the ranks agree on the step at which a signal stops them."""

import signal
import threading
import time
from typing import Optional

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.strategies.launchers.supervised.current import _current

_SECONDS_BETWEEN_CHECKS = 2
_MAX_STEPS_BETWEEN_CHECKS = 50


class _Hosts(threading.local):
    # The batch at which the hosts next compare their signals, and the batch and the time at which they last did
    schedule: tuple[int, Optional[int], float] = (0, None, 0.0)


_hosts = _Hosts()


def _ranks_stop_here(step: int, position: int, batches: Optional[int]) -> bool:
    """Whether a signal to any host has asked the job to stop. All ranks get their first ``True`` at the same place.

    Args:
        step: The optimizer step, for reports.
        position: Names the point that the rank has reached. It grows, and all ranks pass through the same values.
        batches: The training batches so far, or ``None`` at a place where hosts can't stop together.

    """
    progress = _current.progress
    if progress is None:
        return False
    progress.step = step
    return _hosts_stop_here(position, batches) if _spans_hosts() else _host_stops_here(position)


def _exit_if_asked() -> None:
    """For Fabric, after an optimizer step. It exits on every rank, so a ``finally`` block can save a checkpoint."""
    if _current.progress is None:
        return
    step = _current.progress.step + 1
    if _ranks_stop_here(step, position=step, batches=step):
        raise SystemExit(128 + signal.SIGTERM)


def _host_stops_here(position: int) -> bool:
    progress, stop = _current.progress, _current.launch.board.stop
    passed = progress.position
    # Published before the request is read, so that `settle_stop` can't pick a position that this rank has passed
    progress.position = max(passed, position)
    if position > passed:
        progress.ticks += 1
    if not stop.signal:
        return False
    progress.position = passed
    while not stop.position:
        time.sleep(0.005)
    progress.stopping |= position >= stop.position
    return progress.stopping


def _hosts_stop_here(position: int, batches: Optional[int]) -> bool:
    """Hosts share no memory, and asking waits for the device, so the ranks agree each time on when to ask next."""
    progress, launch = _current.progress, _current.launch
    progress.position = position
    due, last_batches, last_time = _hosts.schedule
    if batches is not None and batches >= due:
        now = time.monotonic()
        pace = 1.0 if last_batches is None else (batches - last_batches) * _SECONDS_BETWEEN_CHECKS / (now - last_time)
        signals, paces = zip(*launch.backend.gather((launch.board.stop.signal, pace), "check for a signal"))
        _hosts.schedule = (batches + int(max(1, min(*paces, _MAX_STEPS_BETWEEN_CHECKS))), batches, now)
        if any(signals):
            launch.board.stop.signal = max(signals)
            progress.stopping = True
    return progress.stopping
