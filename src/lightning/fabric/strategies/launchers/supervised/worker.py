"""What a worker process does around the job, on each of its ranks."""

import os
import random
import signal
import threading
import time
from contextlib import suppress
from typing import Optional

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from lightning.fabric.strategies.launchers.supervised.board import _speaks_for_host
from lightning.fabric.strategies.launchers.supervised.channel import _Channel, _pack_error
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.host_collectives import _exchange_on_host
from lightning.fabric.strategies.launchers.supervised.job import _Job
from lightning.fabric.strategies.launchers.supervised.launch import _Launch
from lightning.fabric.strategies.launchers.supervised.patches.index import _PATCHES, _When
from lightning.fabric.strategies.launchers.supervised.snapshot import _note_assignment
from lightning.fabric.utilities.rank_context import _context, _host

_HEAD_START = 0.2  # seconds that a failed rank leaves to rank 0, whose state is preferred if it fails too


class _Worker:
    """Each process inherits one, which its ranks share."""

    def __init__(self, launch: _Launch) -> None:
        self._launch = launch
        self._lock = threading.Lock()
        self._is_prepared = False
        self._loggers_sent = False

    def run_rank(self) -> None:
        launch, backend, job = self._launch, self._launch.backend, None
        rank, local_rank, launch.world_size = backend.place()
        channel = launch.worker_channels[local_rank]
        try:
            progress = launch.board.join(local_rank, rank)
            _current.launch, _current.progress = launch, progress
            _context.on_collective, _context.on_batch = progress.on_collective, progress.on_batch
            _host.exchange = _exchange_on_host  # type: ignore[method-assign]
            # Autograd's own threads would not know the rank, and don't exist if the main process has run a backward
            torch.autograd.set_multithreading_enabled(False)
            self._prepare_process()
            job = backend.enter_rank(launch.job)
            job.snapshot.mark()
            job.take_own_shares()
            if rank == 0:
                _PATCHES.apply(_When.RANK_ZERO, launch)
                threading.Thread(target=self._flush_on_request, args=(channel,), daemon=True).start()
            launch.loggers.enter_rank(channel, backend.broadcast)
            if _speaks_for_host():
                job.open_loggers()
                channel.send("loggers", launch.loggers.collect(essentials_only=True), False)
            stopped = self._run(job)
            progress.stopping = True  # from here on, a signal waits for the state
            # Also runs what is pending, so that one rank can then read tensors alone
            backend.barrier("end of the launched function")
            job.compare_ranks()
            if _speaks_for_host():
                self._send_loggers(channel, failed=stopped)
                channel.send("state", job.collect(launch.classes), "stopped" if stopped else "finished")
        except BaseException as error:
            self._report_failure(error, rank, channel, job)
            threading.Event().wait()  # to be killed with the others, which would otherwise fail for lack of this rank

    def fail_to_start(self, error: BaseException, index: int, count: int) -> None:
        launch = self._launch
        packed = _pack_error(error, f"Starting the runtime in worker process {index}", launch.classes)
        launch.worker_channels[index * launch.backend.size // count].send("failed", time.monotonic(), None, *packed)
        threading.Event().wait()

    def _prepare_process(self) -> None:
        with self._lock:
            if self._is_prepared:
                return
            self._is_prepared = True
            torch.get_num_threads()  # renews torch's thread pool after the fork, which two threads must not do at once
            random.setstate(self._launch.random_state)  # a fork reseeds this generator
            _PATCHES.apply(_When.WORKER, self._launch)
            self._launch.loggers.enter_process()
            register_module_parameter_registration_hook(_note_assignment)

    def _run(self, job: _Job) -> bool:
        """Returns whether a signal has stopped the job."""
        try:
            job.run()
        except SystemExit as error:
            if not _current.progress.stopping:
                raise
            if self._launch.board.stop.signal == signal.SIGTERM:
                job.on_sigterm(error)
            return True
        return False

    def _report_failure(self, error: BaseException, rank: int, channel: _Channel, job: Optional[_Job]) -> None:
        channel.send("failed", time.monotonic(), rank, *_pack_error(error, f"Rank {rank}", self._launch.classes))
        if rank != 0:
            time.sleep(_HEAD_START)
        is_rescuer = False
        with suppress(BlockingIOError):
            is_rescuer = bool(os.read(self._launch.rescue_token[0], 1))
        if rank == 0:
            self._send_loggers(channel, failed=True)
        if is_rescuer:
            channel.send("rescuing", rank)
            state = None
            with suppress(Exception):  # after a device error, the weights can't be read
                state = None if job is None else job.collect(self._launch.classes)
            channel.send("state", state, "failed")

    def _flush_on_request(self, channel: _Channel) -> None:
        """When another rank has failed, rank 0 is left waiting in a collective."""
        self._launch.flush_request[1].receive()
        self._send_loggers(channel, failed=True)

    def _send_loggers(self, channel: _Channel, failed: bool) -> None:
        with self._lock:
            if not self._loggers_sent:
                self._launch.loggers.flush(failed)
                channel.send("loggers", self._launch.loggers.collect(), True)
                self._loggers_sent = True
