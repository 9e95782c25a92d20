"""The processes of an XLA launch: a spawner that calls ``xmp.spawn``, and the workers that this starts."""

import faulthandler
import itertools
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Optional

import torch
from fsspec.asyn import AsyncFileSystem
from lightning_utilities.core.inheritance import get_all_subclasses

from lightning.fabric.strategies.launchers.supervised.board import _own_progress, _ProgressBoard, _speaks_for_host
from lightning.fabric.strategies.launchers.supervised.channel import _Channel, _pack_error
from lightning.fabric.strategies.launchers.supervised.job import _XLAJob
from lightning.fabric.strategies.launchers.supervised.loggers import _LaunchedLoggers
from lightning.fabric.strategies.launchers.supervised.pickling import _all_classes, _copy_for_thread
from lightning.fabric.strategies.launchers.supervised.stall import _stack_signal
from lightning.fabric.utilities.xla.device import _seed_xla_devices
from lightning.fabric.utilities.xla.objects import _named_barrier
from lightning.fabric.utilities.xla.two_ranks.random_streams import _separate_streams
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_rank

_POLL_INTERVAL = 0.05  # seconds
_HEAD_START = 0.2  # seconds that a failed rank leaves to rank 0, whose state is preferred if it fails too
_thread = threading.local()


class _Launch:
    """All that the processes of one launch share. The main process makes it, and the others inherit it."""

    current: Optional["_Launch"] = None  # in the workers

    def __init__(self, job: _XLAJob, size: int) -> None:
        self.job = job
        self.classes = _all_classes()
        self.loggers = _LaunchedLoggers(job, self.classes)
        self.board = _ProgressBoard(size)
        # One for each local rank, and the last for the spawner
        self.channels, self._worker_channels = zip(*(_Channel.pair() for _ in range(size + 1)))
        self.links_to_rank_zero = [_Channel.pair(silence_limit=None) for _ in range(size)]  # by local rank
        self.flush_request = _Channel.pair()
        self.stacks = os.pipe()
        self._rescue_token = os.pipe()  # holds one byte, for the first rank that fails
        os.write(self._rescue_token[1], b"1")
        os.set_blocking(self._rescue_token[0], False)
        self._main_pid = os.getpid()
        self._random_state = random.getstate()
        self._filesystems = [fs for cls in get_all_subclasses(AsyncFileSystem) for fs in cls._cache.values()]

        self._lock = threading.Lock()
        self._ranks_in_process: list[int] = []
        self._gate: Optional[threading.Barrier] = None
        self._loggers_sent = False

    def close(self) -> None:
        for channel in itertools.chain(
            self.channels, self._worker_channels, self.flush_request, *self.links_to_rank_zero
        ):
            channel.close()
        for descriptor in (*self.stacks, *self._rescue_token):
            os.close(descriptor)

    def spawn(self) -> None:
        """The spawner. It leads a process group, through which the workers and all that they start can be ended."""
        import torch_xla.distributed.xla_multiprocessing as xmp

        os.setpgid(0, 0)
        _Launch.current = self
        self._handle_signals()
        _drop_single_process_settings()
        with suppress(Exception):  # output that waits in a buffer is lost when a worker is killed
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        if "tqdm" in sys.modules:  # its lock spans processes, and a killed worker would keep it
            sys.modules["tqdm"].tqdm.set_lock(threading.RLock())
        threading.Thread(target=self._watch_processes, daemon=True).start()
        try:
            xmp.spawn(_run_rank, start_method="fork")
        except BaseException as error:
            self._worker_channels[-1].send("failed", None, *_pack_error(error, "`xmp.spawn`", self.classes))
            threading.Event().wait()

    def _handle_signals(self) -> None:
        spawner_pid = os.getpid()

        def request_stop(number: int, _frame: Any) -> None:
            if spawner_pid in (os.getpid(), os.getppid()):
                self.board.request_stop(number)
            else:  # a process that a rank has started
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, request_stop)
        signal.signal(signal.SIGINT, request_stop)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # the terminal counts this group as a background job
        faulthandler.register(_stack_signal(), self.stacks[1], all_threads=True)

    def _watch_processes(self) -> None:
        workers: dict[Optional[int], Any] = {}
        while os.getppid() == self._main_pid:
            for worker in multiprocessing.active_children():
                if worker.pid not in workers:
                    workers[worker.pid] = worker
                    self._worker_channels[-1].send("forked", worker.pid)
            for pid in [pid for pid, worker in workers.items() if worker.exitcode is not None]:
                self._worker_channels[-1].send("exited", pid, workers.pop(pid).exitcode)
            time.sleep(_POLL_INTERVAL)
        os.killpg(0, signal.SIGKILL)

    def run_rank(self) -> None:
        import torch_xla.runtime as xr

        rank, channel, job = xr.global_ordinal(), self._worker_channels[xr.local_ordinal()], None
        try:
            self.board.join(xr.local_ordinal(), rank)
            _set_rank(rank)
            # Autograd's own threads would not know the rank, and don't exist if the main process has run a backward
            torch.autograd.set_multithreading_enabled(False)
            job = self._own_job(rank, xr.addressable_device_count())
            job.snapshot.mark()
            _seed_xla_devices(torch.initial_seed())
            if rank == 0:
                threading.Thread(target=self._flush_on_request, args=(channel,), daemon=True).start()
            self.loggers.enter_rank(channel)
            if _speaks_for_host():
                job.open_loggers()
                channel.send("loggers", self.loggers.collect(essentials_only=True), False)
            stopped = self._run(job)
            # Also runs what is pending, so that one rank can then read tensors alone
            _named_barrier("end of the launched function")
            if _speaks_for_host():
                self._send_loggers(channel, failed=stopped)
                channel.send("state", job.collect(self.classes), "stopped" if stopped else "finished")
        except BaseException as error:
            self._report_failure(error, rank, channel, job)
            threading.Event().wait()  # to be killed with the others, which would otherwise fail for lack of this rank

    def _own_job(self, rank: int, threads: int) -> _XLAJob:
        """The lowest rank of a process works on the original objects, and any other on a copy."""
        with self._lock:
            self._ranks_in_process.append(rank)
            if self._gate is None:
                self._gate = threading.Barrier(threads)
                self._enter_process()
        self._gate.wait()
        job = self.job
        _thread.gate, _thread.copies = self._gate, {}
        if rank != min(self._ranks_in_process):
            with self._lock:
                job = _copy_for_thread(job, job.loggers, _thread.copies)
                _separate_streams()
                _make_first_read()
        self._gate.wait()
        return job

    def _enter_process(self) -> None:
        torch.get_num_threads()  # renews torch's thread pool after the fork, which two threads must not do at once
        random.setstate(self._random_state)  # a fork reseeds this generator
        for fs in self._filesystems:  # their connections and event loop belong to the main process
            fs.__dict__ = type(fs)(*fs.storage_args, **fs.storage_options).__dict__
        if hasattr(getattr(sys.stdout, "session", None), "pid"):  # Jupyter drops a fork's widgets until it has printed
            sys.stdout.session.pid = os.getpid()  # type: ignore[union-attr]
        self.loggers.enter_process()

    def _run(self, job: _XLAJob) -> bool:
        """Returns whether a signal has stopped the job."""
        progress = _own_progress()
        assert progress is not None
        try:
            job.run()
        except SystemExit as error:
            if not progress.stopping:
                raise
            if self.board.stop.signal == signal.SIGTERM:
                job.on_sigterm(error)
            return True
        return False

    def _report_failure(self, error: BaseException, rank: int, channel: _Channel, job: Optional[_XLAJob]) -> None:
        channel.send("failed", rank, *_pack_error(error, f"Rank {rank}", self.classes))
        if rank != 0:
            time.sleep(_HEAD_START)
        is_rescuer = False
        with suppress(BlockingIOError):
            is_rescuer = bool(os.read(self._rescue_token[0], 1))
        if rank == 0:
            self._send_loggers(channel, failed=True)
        if is_rescuer:
            channel.send("rescuing", rank)
            state = None
            with suppress(Exception):  # after a device error, the weights can't be read
                state = None if job is None else job.collect(self.classes)
            channel.send("state", state, "failed")

    def _flush_on_request(self, channel: _Channel) -> None:
        """When another rank has failed, rank 0 is left waiting in a collective."""
        self.flush_request[1].receive()
        self._send_loggers(channel, failed=True)

    def _send_loggers(self, channel: _Channel, failed: bool) -> None:
        with self._lock:
            if not self._loggers_sent:
                self.loggers.flush(failed)
                channel.send("loggers", self.loggers.collect(), True)
                self._loggers_sent = True


def _own_optimizers(optimizers: list, schedulers: list) -> tuple[list, list]:
    """An optimizer in a global variable holds the parameters of the first rank of a process, so others copy it."""
    if hasattr(_thread, "gate"):
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        if any(id(parameter) in _thread.copies for group in groups for parameter in group["params"]):
            optimizers, schedulers = _copy_for_thread((optimizers, schedulers), [], _thread.copies)
        _thread.gate.wait()
    return optimizers, schedulers


def _run_rank(_index: int) -> None:
    assert _Launch.current is not None
    _Launch.current.run_rank()


def _make_first_read() -> None:
    """torch_xla sets up a counter for ``.item()`` without a lock, and crashes if two threads do so at once."""
    import torch_xla

    torch.ones(1).to(torch_xla.device()).item()


def _drop_single_process_settings() -> None:
    """Kaggle presets these for one process with all chips. torch_xla keeps them, and then expects one per chip."""
    if "," not in os.environ.get("TPU_PROCESS_ADDRESSES", ","):
        del os.environ["TPU_PROCESS_ADDRESSES"]
        os.environ.setdefault("TPU_WORKER_ID", os.environ.get("CLOUD_TPU_TASK_ID", "0"))
        os.environ.pop("CLOUD_TPU_TASK_ID", None)
