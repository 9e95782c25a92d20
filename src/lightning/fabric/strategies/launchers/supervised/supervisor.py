"""Runs a job on all XLA devices of this host, and watches over it from the main process."""

import logging
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any, Optional

from lightning.fabric.accelerators.xla import XLAAccelerator
from lightning.fabric.strategies.launchers.supervised.channel import _Channel, _unpack_error
from lightning.fabric.strategies.launchers.supervised.job import _XLAJob
from lightning.fabric.strategies.launchers.supervised.pickling import _Pickled
from lightning.fabric.strategies.launchers.supervised.stall import _stall_timeout, _StallWatch
from lightning.fabric.strategies.launchers.supervised.worker import _POLL_INTERVAL, _Launch
from lightning.fabric.utilities.xla.device import _describe_first_use

log = logging.getLogger(__name__)

# All in seconds
_TIME_TO_END_STEP = {signal.SIGINT: 4, signal.SIGTERM: 60}
_TIME_TO_CATCH_UP = 2  # for rank 0, which may not have logged the last step when another rank fails
_TIME_TO_WIND_DOWN = 5  # counted afresh while a rank is reading its state
_TIME_TO_FIND_CAUSE = 0.3  # for news of a dead worker, which makes the other ranks fail
_TIME_TO_EXIT = 30


class _Supervisor:
    """``xmp.spawn`` waits for all ranks and holds no handles, so it runs in a process of its own that we can end."""

    def __init__(self, job: _XLAJob, num_ranks: int) -> None:
        _check_runtime_is_free()
        timeout = _stall_timeout()
        self._job = job
        self._launch = _Launch(job, max(num_ranks, XLAAccelerator.auto_device_count()))
        self._board = self._launch.board
        self._stall_watch = _StallWatch(self._board, self._launch.stacks[0], timeout)
        self.spawner = multiprocessing.get_context("fork").Process(target=self._launch.spawn)
        self._channels = list(self._launch.channels)
        self._workers: set[int] = set()
        self._interrupts = 0

        self._outcome: Optional[str] = None  # of the rank that has sent its state
        self._state: Optional[_Pickled] = None
        self._error: Optional[BaseException] = None
        self._failed_at = math.inf
        self._expects_state = False
        self._expects_loggers = True
        self._worker_died = False
        self._rescuer: Optional[int] = None
        self._stop_deadline = math.inf

    def run(self) -> Any:
        """Returns rank 0's result, or raises the first error of any rank. No process is left either way."""
        try:
            with self._catch_signals():
                self.spawner.start()
                with suppress(OSError):  # it does the same, but may be killed before it has
                    os.setpgid(self._group, self._group)
                self._watch()
                if self._error is None:
                    self._wait_for_exit()
                else:
                    self._wind_down()
        finally:
            self._kill()
            self._launch.close()
        if self._state is not None:
            state, self._state = self._state, None
            self._job.restore(state, self._launch.classes)
        if self._error is not None:
            raise self._error
        if self._board.stop.signal:
            raise self._signal_error()
        return self._job.result

    @property
    def _group(self) -> int:
        assert self.spawner.pid is not None
        return self.spawner.pid

    def _watch(self) -> None:
        while self._outcome is None and self._error is None:
            self._poll()
            if self._board.stop.signal and self._error is None and all(map(_is_running, self._workers)):
                self._follow_stop_request()
            try:
                if report := self._stall_watch.check(self._workers):
                    log.warning(report)
            except TimeoutError as error:
                self._fail(error)

    def _follow_stop_request(self) -> None:
        stop, now = self._board.stop, time.monotonic()
        if not stop.position:
            self._board.settle_stop()
            # When a worker dies, the process pool sends SIGTERM to the others, which must not pass for the cause
            can_stop = self._job.can_stop(self._board.ranks)
            self._stop_deadline = now + (_TIME_TO_END_STEP[stop.signal] if can_stop else _TIME_TO_FIND_CAUSE)
        # What the ranks do once they have stopped, such as saving a checkpoint, takes as long as it needs
        saving = stop.signal == signal.SIGTERM and all(progress.stopping for progress in self._board.started)
        if self._interrupts > 1 or (now >= self._stop_deadline and not (saving and self._board.started)):
            self._fail(self._signal_error(), catch_up=False)

    def _signal_error(self) -> BaseException:
        if self._board.stop.signal == signal.SIGINT:
            return KeyboardInterrupt()
        return self._job.termination_error() if self._outcome == "stopped" else SystemExit(128 + signal.SIGTERM)

    def _fail(self, error: BaseException, catch_up: bool = True) -> None:
        if self._error is None:
            self._error = error
            self._failed_at = time.monotonic() - (0 if catch_up else _TIME_TO_CATCH_UP)

    def _wind_down(self) -> None:
        """Gives rank 0 time to write its logs, and a failed rank to send its state."""
        deadline, rescuer_ticks, asked = self._failed_at + _TIME_TO_WIND_DOWN, None, False
        while time.monotonic() < deadline and self._interrupts < 2:
            elapsed = time.monotonic() - self._failed_at
            has_rank_zero = any(
                progress.rank == 0 and progress.pid in self._workers for progress in self._board.started
            )
            expects_loggers = self._expects_loggers and has_rank_zero
            if (
                elapsed > _TIME_TO_FIND_CAUSE
                and not expects_loggers
                and not (self._expects_state and not self._outcome)
            ):
                return
            if expects_loggers and elapsed > _TIME_TO_CATCH_UP and not asked:
                self._launch.flush_request[0].send()
                asked = True
            self._poll()
            for progress in self._board.started:
                if progress.rank == self._rescuer and progress.ticks != rescuer_ticks:
                    rescuer_ticks = progress.ticks
                    deadline = max(deadline, time.monotonic() + _TIME_TO_WIND_DOWN)

    def _wait_for_exit(self) -> None:
        deadline = time.monotonic() + (_TIME_TO_CATCH_UP if self._board.stop.signal else _TIME_TO_EXIT)
        interrupts = self._interrupts
        while self.spawner.is_alive() and time.monotonic() < deadline and self._interrupts == interrupts:
            time.sleep(0.005)
        if self.spawner.is_alive() and not self._board.stop.signal:
            log.warning(
                f"The XLA workers were still running {_TIME_TO_EXIT} s after the job had finished, and have been ended."
                " Stop the threads that your hooks or loggers start, for example in `teardown` or `finalize`."
            )

    def _kill(self) -> None:
        if self.spawner.pid is None or self.spawner.exitcode == 0:
            return
        with suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGKILL)
        self.spawner.join()
        # The next launch can't have the chips before these are gone
        deadline = time.monotonic() + _TIME_TO_CATCH_UP
        while any(map(_is_running, self._workers)) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _poll(self) -> None:
        exited = self.spawner.exitcode is not None
        ready: list[Any] = wait(self._channels, _POLL_INTERVAL)  # type: ignore[arg-type]
        for channel in ready:
            try:
                kind, *fields = channel.receive()
            except OSError:  # its sender died in the middle of a message, which the spawner reports
                self._channels.remove(channel)
                self._expects_state = False
            else:
                getattr(self, f"_on_{kind}")(channel, *fields)
        if exited and not ready and self._outcome is None:
            self._workers.clear()
            self._fail(RuntimeError(f"The process that starts the XLA workers {_describe_exit(self.spawner.exitcode)}"))

    def _on_forked(self, _: _Channel, pid: int) -> None:
        self._workers.add(pid)

    def _on_exited(self, _: _Channel, pid: int, status: int) -> None:
        self._workers.discard(pid)
        if status == 0 and self._outcome is not None or self._worker_died:
            return
        ranks = [str(progress.rank) for progress in self._board.started if progress.pid == pid]
        who = " and ".join(f"rank {rank}" for rank in ranks) or "ranks that had not started"
        error = RuntimeError(f"The XLA worker process of {who} {_describe_exit(status)}")
        if time.monotonic() - self._failed_at < 1 or self._error is None:  # it is the cause of what the others raised
            self._worker_died, self._error = True, None
            self._fail(error)

    def _on_failed(self, _: _Channel, rank: Optional[int], form: _Pickled, text: str) -> None:
        self._expects_state |= rank is not None
        self._fail(_unpack_error(form, text, self._launch.classes))

    def _on_rescuing(self, _: _Channel, rank: int) -> None:
        self._rescuer = rank

    def _on_state(self, _: _Channel, state: Optional[_Pickled], outcome: str) -> None:
        if self._outcome is None:
            self._state, self._outcome = state, outcome

    def _on_loggers(self, _: _Channel, state: _Pickled, is_last: bool) -> None:
        self._launch.loggers.restore(state)
        self._expects_loggers &= not is_last

    def _on_call(self, channel: _Channel, call: _Pickled) -> None:
        reply = self._launch.loggers.serve(call)
        with suppress(OSError):
            channel.send(*reply)

    @contextmanager
    def _catch_signals(self) -> Iterator[None]:
        """Turns Ctrl-C and SIGTERM into a request to stop. A handler of the user's own still runs."""

        def handle(number: int, frame: Any) -> None:
            handler = handlers[number]
            if number == signal.SIGTERM or handler in (signal.default_int_handler, signal.SIG_DFL):
                self._interrupts += number == signal.SIGINT
                self._board.request_stop(number)
            if callable(handler) and handler is not signal.default_int_handler:
                handler(number, frame)

        handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    handlers[number] = signal.signal(number, handle)
        try:
            yield
        finally:
            for caught, handler in handlers.items():
                signal.signal(caught, handler)


def _check_runtime_is_free() -> None:
    import torch_xla

    if torch_xla._XLAC._xla_runtime_is_initialized():
        raise RuntimeError(
            "Runtime is already initialized: this process holds the XLA devices, so it can't start workers on them."
            f" {_describe_first_use()} Restart the process or the notebook's kernel, and use the devices only in"
            " Lightning's hooks or the launched function. Or go on in this process with `devices=1`."
        )


def _describe_exit(status: Any) -> str:
    if status >= 0:
        return f"exited with status {status}."
    hint = ""
    if -status == signal.SIGKILL:
        hint = " The system does that when it runs out of memory: each rank holds its own copy of the model and data."
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}.{hint}"


def _is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] != "Z"
    return False
