"""Runs the current script once for each local rank, and watches over those processes."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn, Optional

from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.processes import _describe_exit

_PARENT_VARIABLE = "PL_SCRIPT_PARENT"
_PR_SET_PDEATHSIG = 1
_POLL_INTERVAL = 0.05  # seconds
_GRACE_PERIOD = 5  # seconds between asking the other ranks to end, and killing them

# The command line is relative to this, and the script may move on before it launches
_first_folder: Optional[str] = None
with suppress(OSError):
    _first_folder = os.getcwd()


def _is_rerun() -> bool:
    return os.environ.get(_PARENT_VARIABLE) == str(os.getppid())


def _is_script_rank() -> bool:
    """A ``torchrun`` with one process for each host leaves the launch to Lightning."""
    is_started = _is_rerun() or "TORCHELASTIC_RUN_ID" in os.environ
    return is_started and _current.launch is None and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1


def _can_rerun() -> bool:
    """A notebook, a prompt or a script on standard input can't be started again."""
    return os.path.isfile(getattr(sys.modules["__main__"], "__file__", "")) and not sys.flags.interactive


def _rerun_script(count: int) -> NoReturn:
    """This process takes no rank, so that it can tell how each one ends. It exits as the first one that fails has."""
    ranks: list[subprocess.Popen] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: _send(ranks, received))
    sys.stdout.flush()
    try:
        ranks.extend(_start(local_rank, count) for local_rank in range(count))
        status = _wait(ranks)
    finally:
        _send(ranks, signal.SIGKILL)
        for process in ranks:
            process.wait()
    sys.stderr.flush()
    os._exit(status)  # the ranks have run the rest of the script, with its `finally` blocks


def _start(local_rank: int, count: int) -> subprocess.Popen:
    prctl: Any = ctypes.CDLL(None).prctl
    variables = {
        "OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // count)),
        **os.environ,
        "LOCAL_RANK": str(local_rank),
        "LOCAL_WORLD_SIZE": str(count),
        _PARENT_VARIABLE: str(os.getpid()),
    }
    for name in ("RANK", "WORLD_SIZE"):  # only the runtime knows them
        variables.pop(name, None)
    return subprocess.Popen(
        [sys.executable, *sys.orig_argv[1:]],
        env=variables,
        cwd=_first_folder,
        start_new_session=True,  # through which all that it starts can be ended
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


def _wait(ranks: list[subprocess.Popen]) -> int:
    while not any(statuses := [process.poll() for process in ranks]):
        if None not in statuses:
            return 0
        time.sleep(_POLL_INTERVAL)
    local_rank, status = next((index, status) for index, status in enumerate(statuses) if status)
    print(f"Local rank {local_rank} {_describe_exit(status)} Ending the other ranks.", file=sys.stderr)
    _send(ranks, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_PERIOD
    for process in ranks:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
    return status if status > 0 else 128 - status


def _send(ranks: list[subprocess.Popen], number: int) -> None:
    """A rank's own processes, such as a loader's workers, get only the signal that kills."""
    for process in ranks:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number) if number == signal.SIGKILL else process.send_signal(number)
