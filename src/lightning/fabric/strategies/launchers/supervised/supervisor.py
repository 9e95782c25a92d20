"""Runs a job on all devices of this host, and watches over it from the main process."""

import logging
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Optional

from lightning.fabric.strategies.launchers.supervised.backend import _Backend
from lightning.fabric.strategies.launchers.supervised.channel import _Channel, _unpack_error
from lightning.fabric.strategies.launchers.supervised.hand_back import _HandBack
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.launch import _Launch
from lightning.fabric.strategies.launchers.supervised.pickling import _Pickled
from lightning.fabric.strategies.launchers.supervised.processes import (
    _describe_exit,
    _is_paused,
    _is_running,
    _running_members,
)
from lightning.fabric.strategies.launchers.supervised.spawner import _POLL_INTERVAL, _spawn
from lightning.fabric.strategies.launchers.supervised.stall import _stall_timeout, _StallWatch

log = logging.getLogger(__name__)

# All in seconds
_TIME_TO_END_STEP = {signal.SIGINT: 4, signal.SIGTERM: 60}
_TIME_TO_CATCH_UP = 2  # for rank 0, which may not have logged the last step when another rank fails
_TIME_TO_WIND_DOWN = 5  # counted afresh while a rank is reading its state
_TIME_TO_FIND_CAUSE = 0.3  # for news of a dead worker, which makes the other ranks fail
_TIME_TO_EXIT = 30


class _Phase(Enum):
    RUNNING = auto()
    STOPPING = auto()  # a signal has come, and the ranks are on their way to the step at which they stop
    CATCHING_UP = auto()  # something has failed, and rank 0 may still be logging its last step
    FLUSHING = auto()  # rank 0 has been told to write its logs as they are
    EXITING = auto()  # the state has come back, and the workers are ending by themselves
    ENDED = auto()


class _Failure(NamedTuple):
    time: float
    error: BaseException


class _Supervisor:
    """A backend's way to start workers may block and hold no handles, so it runs in a process that we can end."""

    def __init__(self, job: _Job, backend: _Backend) -> None:
        timeout = _stall_timeout(backend.stall_variable)
        self._job = job
        self._name = backend.name
        self._launch = _Launch(job, backend)
        self._board = self._launch.board
        self._stall_watch = _StallWatch(self._launch, timeout)
        self.spawner = multiprocessing.get_context("fork").Process(target=_spawn, args=(self._launch,))
        self._workers: set[int] = set()
        self._enter(_Phase.RUNNING)
        self._interrupts = 0

        self._failures: list[_Failure] = []
        self._awaited = {"loggers"}  # the messages that are worth waiting for after a failure
        self._outcome: Optional[str] = None  # of the rank that has sent its state
        self._state: Optional[_HandBack] = None
        self._rescuer: tuple[Optional[int], int] = (None, 0)  # the failed rank that sends its state, and its ticks

    def run(self) -> Any:
        """Returns rank 0's result, or raises the first error of any rank. No process is left either way."""
        steps = {
            _Phase.RUNNING: self._watch,
            _Phase.STOPPING: self._watch,
            _Phase.CATCHING_UP: self._wind_down,
            _Phase.FLUSHING: self._wind_down,
            _Phase.EXITING: self._wait_for_exit,
        }
        with self._catch_signals():  # a signal must not leave the state half restored
            try:
                self.spawner.start()
                with suppress(OSError):  # the spawner makes its group too, but may be killed before it has
                    os.setpgid(self._group, self._group)
                while self._phase is not _Phase.ENDED:
                    steps[self._phase]()
            finally:
                self._kill()
                self._launch.close()
            if self._state is not None:
                state, self._state = self._state, None
                self._job.restore(state, self._launch.classes, self._name)
        if self._failures:
            raise min(self._failures, key=lambda failure: failure.time).error
        if self._board.stop.signal:
            raise self._signal_error()
        return self._job.result

    @property
    def _group(self) -> int:
        assert self.spawner.pid is not None
        return self.spawner.pid

    def _enter(self, phase: _Phase, time_limit: float = math.inf) -> None:
        self._phase, self._since = phase, time.monotonic()
        self._deadline = self._since + time_limit

    def _watch(self) -> None:
        self._poll()
        try:
            if report := self._stall_watch.check(self._workers):
                log.warning(report)
        except TimeoutError as error:
            self._failures.append(_Failure(time.monotonic(), error))
        if self._failures:
            self._enter(_Phase.CATCHING_UP, _TIME_TO_CATCH_UP)
        elif self._outcome is not None:
            self._enter(_Phase.EXITING, _TIME_TO_CATCH_UP if self._board.stop.signal else _TIME_TO_EXIT)
        elif self._board.stop.signal and all(map(_is_running, self._workers)):
            self._follow_stop_request()

    def _follow_stop_request(self) -> None:
        number, started = self._board.stop.signal, self._board.started
        if self._phase is _Phase.RUNNING:
            self._board.settle_stop()
            # When a worker dies, a process pool sends SIGTERM to the others, which must not pass for the cause
            can_stop = self._job.can_stop(self._board.ranks)
            self._enter(_Phase.STOPPING, _TIME_TO_END_STEP[number] if can_stop else _TIME_TO_FIND_CAUSE)
        # What the ranks do once they have stopped, such as saving or sending their state, takes as long as it needs
        is_saving = started and all(progress.stopping for progress in started)
        if self._interrupts > 1 or (time.monotonic() >= self._deadline and not is_saving):
            self._failures.append(_Failure(time.monotonic(), self._signal_error()))
            self._ask_for_logs()

    def _signal_error(self) -> BaseException:
        if self._board.stop.signal == signal.SIGINT:
            return KeyboardInterrupt()
        return self._job.termination_error() if self._outcome == "stopped" else SystemExit(128 + signal.SIGTERM)

    def _ask_for_logs(self) -> None:
        self._launch.flush_request[0].send()
        self._enter(_Phase.FLUSHING, _TIME_TO_WIND_DOWN - _TIME_TO_CATCH_UP)

    def _wind_down(self) -> None:
        """Gives rank 0 time to write its logs, and a failed rank to send its state."""
        self._poll()
        now, started = time.monotonic(), self._board.started
        if not any(progress.rank == 0 and progress.pid in self._workers for progress in started):
            self._awaited.discard("loggers")
        if self._interrupts > 1 or (not self._awaited and now - self._since > _TIME_TO_FIND_CAUSE):
            self._enter(_Phase.ENDED)
        elif self._phase is _Phase.CATCHING_UP:
            if now >= self._deadline:
                self._ask_for_logs()
        elif self._rescuer_is_at_work():
            self._deadline = now + _TIME_TO_WIND_DOWN
        elif now >= self._deadline:
            self._enter(_Phase.ENDED)

    def _rescuer_is_at_work(self) -> bool:
        """Only a rank that waits for a collective makes no progress, is not sending and has not been paused."""
        rank, ticks = self._rescuer
        for progress, channel in zip(self._board.ranks, self._launch.channels):
            if progress.rank == rank and progress.pid in self._workers and "state" in self._awaited:
                self._rescuer = (rank, progress.ticks)
                return progress.ticks != ticks or channel.is_receiving or _is_paused(progress.pid)
        return False

    def _wait_for_exit(self) -> None:
        interrupts = self._interrupts
        while self.spawner.is_alive() and time.monotonic() < self._deadline and self._interrupts == interrupts:
            self._launch.notebook.publish()
            time.sleep(0.005)
        if self.spawner.is_alive() and not self._board.stop.signal:
            log.warning(
                f"The {self._name} workers were still running {_TIME_TO_EXIT} s after the job had finished, and have"
                " been ended. Stop the threads that your hooks or loggers start, for example in `teardown` or"
                " `finalize`."
            )
        self._enter(_Phase.ENDED)

    def _kill(self) -> None:
        if self.spawner.pid is None or self.spawner.exitcode == 0:
            return
        with suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGKILL)
        self.spawner.join()
        # The next launch can't have the chips before these are gone, and a loader's workers hold them too
        deadline = time.monotonic() + _TIME_TO_EXIT
        while members := _running_members(self._group):
            if time.monotonic() > deadline:
                log.warning(f"The processes {members} have been killed but have not ended, and may hold the devices.")
                return
            time.sleep(0.01)

    def _poll(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "forked": self._on_forked,
            "exited": self._on_exited,
            "failed": self._on_failed,
            "rescuing": self._on_rescuing,
            "state": self._on_state,
            "loggers": self._on_loggers,
            "call": self._on_call,
        }
        exited = self.spawner.exitcode is not None
        channels, notebook = self._launch.channels, self._launch.notebook
        ready: list[Any] = wait([*channels, *notebook.channels], _POLL_INTERVAL)  # type: ignore[list-item]
        notebook.publish()
        for channel in filter(channels.__contains__, ready):
            if message := channel.receive(wait=False):
                handlers[message[0]](channel, *message[1:])
        if exited and not ready and self._outcome is None:
            self._workers.clear()
            message = f"The process that starts the {self._name} workers {_describe_exit(self.spawner.exitcode)}"
            self._failures.append(_Failure(time.monotonic(), RuntimeError(message)))

    def _on_forked(self, _: _Channel, pid: int) -> None:
        self._workers.add(pid)

    def _on_exited(self, _: _Channel, stamp: float, pid: int, status: int) -> None:
        self._workers.discard(pid)
        ranks = [progress.rank for progress in self._board.started if progress.pid == pid]
        if status == 0 and (self._outcome is not None or not ranks):  # if it could not start, the spawner says why
            return
        who = " and ".join(f"rank {rank}" for rank in ranks) or "ranks that had not started"
        error = RuntimeError(f"The {self._name} worker process of {who} {_describe_exit(status)}")
        self._failures.append(_Failure(stamp, error))

    def _on_failed(self, _: _Channel, stamp: float, rank: Optional[int], form: _Pickled, text: str) -> None:
        if rank is not None and self._outcome is None:
            self._awaited.add("state")
        self._failures.append(_Failure(stamp, _unpack_error(form, text, self._launch.classes)))

    def _on_rescuing(self, _: _Channel, rank: int) -> None:
        self._rescuer = (rank, 0)

    def _on_state(self, _: _Channel, state: Optional[_HandBack], outcome: str) -> None:
        self._awaited.discard("state")
        if self._outcome is None:
            self._state, self._outcome = state, outcome

    def _on_loggers(self, _: _Channel, state: _Pickled, is_last: bool) -> None:
        self._launch.loggers.restore(state)
        if is_last:
            self._awaited.discard("loggers")

    def _on_call(self, channel: _Channel, call: _Pickled) -> None:
        reply = self._launch.loggers.serve(call)

        def send() -> None:
            with suppress(OSError):
                channel.send(*reply)

        threading.Thread(target=send, daemon=True).start()  # the worker may be paused, or gone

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
            if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # no process could then be seen to end
                handlers[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            yield
        finally:
            for caught, handler in handlers.items():
                signal.signal(caught, handler)
