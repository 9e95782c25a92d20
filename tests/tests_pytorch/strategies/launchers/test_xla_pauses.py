"""A worker that is slow, paused or in a debugger is not a dead one."""

import fcntl
import os
import pdb
import pty
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import torch

from lightning.pytorch import Callback
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


class PausesWhileSending(Regression):
    """Rank 0 falls silent in the middle of its state, and perhaps interrupts the main process meanwhile."""

    def __init__(self, fails=False, signal_number=None):
        super().__init__()
        self.register_buffer("ballast", torch.zeros(300_000))
        self.fails, self.signal_number, self.main_pid = fails, signal_number, os.getpid()

    def on_train_end(self):
        self.ballast += 1
        self.trainer.strategy.barrier()
        if self.global_rank != 0:
            return
        send = socket.socket.sendall

        def send_slowly(connection, data):
            if len(data) >= self.ballast.nbytes:
                send(connection, data[:1000])
                if self.signal_number:
                    os.kill(self.main_pid, self.signal_number)
                time.sleep(7)
                data = data[1000:]
            send(connection, data)

        socket.socket.sendall = send_slowly
        if self.fails:
            raise LookupError


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize(
    ("options", "error"),
    [({}, None), ({"fails": True}, LookupError), ({"signal_number": signal.SIGINT}, SystemExit)],
    ids=["finished", "failed", "interrupted"],
)
def test_pause_in_the_hand_back_loses_nothing(options, error, tmp_path, monkeypatch):
    monkeypatch.setenv("PL_XLA_STALL_TIMEOUT", "20")
    model = PausesWhileSending(**options)
    with pytest.raises(error) if error else nullcontext():
        tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(2))
    assert model.layer.bias != 0
    assert model.ballast.min() == 1


class Debugged(Regression):
    def on_train_start(self):
        secret = "in the " + "hook"  # noqa: F841
        breakpoint()


def _in_terminal(folder):
    pid, terminal = pty.fork()
    if pid == 0:
        status = 1
        try:
            sys.stdin, sys.stdout, sys.stderr = open(0, closefd=False), open(1, "w"), open(2, "w")  # noqa: SIM115
            tpu_trainer(folder, max_epochs=1).fit(Debugged(), tpu_batches(2))
            status = 0
        finally:
            os._exit(status)
    return pid, terminal


def _read_until(terminal, text):
    output = b""
    while text not in output:
        try:
            output += os.read(terminal, 1024)
        except OSError:
            pytest.fail(f"No {text!r} in {output!r}")
    return output


@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize(("keys", "status"), [(b"continue\n", 0), (b"\x03", 1)], ids=["continue", "ctrl-c"])
def test_debugger_reads_the_terminal(keys, status, tmp_path, monkeypatch):
    limit = 8 if os.environ.get("PJRT_DEVICE") == "CPU" else 90  # longer than a TPU takes to start
    monkeypatch.setenv("PL_XLA_STALL_TIMEOUT", str(limit))
    monkeypatch.setattr("pdb.set_trace", lambda: pdb.Pdb().set_trace(sys._getframe(1)))  # not pytest's
    pid, terminal = _in_terminal(tmp_path)
    _read_until(terminal, b"(Pdb)")
    time.sleep(limit + 1 if status == 0 else 0)
    os.write(terminal, b"p secret, self.global_rank\n")
    _read_until(terminal, b"('in the hook', 0)")
    os.write(terminal, keys)
    with suppress(OSError):
        while os.read(terminal, 1024):  # until no process has the terminal
            pass
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == status


class HoldsAChip(Callback):
    """A lock on a file stands for the chip: both are given up when the process's last thread has ended."""

    def on_train_start(self, trainer, pl_module):
        self.chip = open(Path(trainer.default_root_dir, f"chip-{trainer.global_rank}"), "w")  # noqa: SIM115
        fcntl.flock(self.chip, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.memory = b"x" * 2**29  # which takes a while to give back
        for _ in range(50):
            threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        trainer.strategy.barrier()
        raise LookupError


@pytest.mark.tpu("2x1", min_ranks=2)
def test_chips_are_free_when_the_error_is_raised(tmp_path):
    for _ in range(3):
        with pytest.raises(LookupError):
            tpu_trainer(tmp_path, max_epochs=1, callbacks=HoldsAChip()).fit(Regression(), tpu_batches(1))
        for path in tmp_path.glob("chip-*"):
            with path.open() as chip:
                fcntl.flock(chip, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Sleeps(Callback):
    def on_train_start(self, trainer, pl_module):
        time.sleep(600)


@pytest.mark.tpu("2x1", min_ranks=2)
def test_stall_report_with_many_open_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PL_XLA_STALL_TIMEOUT", "5")
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for _ in range(1100):
        os.open(os.devnull, os.O_RDONLY)
    with pytest.raises(TimeoutError, match="has made progress"):
        tpu_trainer(tmp_path, max_epochs=1, callbacks=Sleeps()).fit(Regression(), tpu_batches(1))


@pytest.mark.time_limit(25)
@pytest.mark.emulated("2x1")
def test_launch_where_sigchld_is_ignored(tmp_path):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    trainer = tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(Regression(), tpu_batches(1))
    assert (trainer.global_step, signal.getsignal(signal.SIGCHLD)) == (1, signal.SIG_IGN)
