"""How the ranks agree on the step at which a signal stops them."""

import signal
import threading
import time
from typing import Optional

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.utilities.signal_polls import _Polls


class _Hosts(threading.local):
    def __init__(self) -> None:
        self.polls = _Polls()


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


def _requested_signal() -> int:
    return 0 if _current.launch is None else _current.launch.board.stop.signal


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
    progress, launch = _current.progress, _current.launch
    progress.position = position
    if batches is not None and (number := _hosts.polls.ask(batches, launch.board.stop.signal, launch.backend.gather)):
        launch.board.stop.signal, progress.stopping = number, True
    return progress.stopping
