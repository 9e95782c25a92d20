"""Seeded fault injection on the emulator: ``make chaos``."""

import argparse
import csv
import logging
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer

TOPOLOGIES = ("2x1", "1x2", "2x2", "v4-8", "v3-8")
HOOKS = (
    "setup",
    "on_train_start",
    "on_train_batch_start",
    "on_before_optimizer_step",
    "on_train_batch_end",
    "on_validation_batch_end",
    "on_validation_end",
    "on_save_checkpoint",
    "on_train_epoch_end",
)
# fault: how the job may end
FAULTS = {
    "exception": "raised ChaosError",
    "SIGKILL": "raised RuntimeError",
    "SIGKILL to the parent": "status -9",
    "SIGTERM": ("raised SIGTERMException", "raised SystemExit"),
    "SIGINT": "raised SystemExit",
    "write error": ("raised OSError", "raised RuntimeError"),
    "SIGSTOP": "finished, trained",
    "busy chip": "raised EmulatorError, untrained",
    "SIGSTOP in the hand-back": "finished, trained",
    "SIGINT in the hand-back": "raised SystemExit, trained",
    "SIGTERM in the hand-back": "raised SystemExit, trained",
    "SIGKILL in the hand-back": "raised RuntimeError, untrained",
}
PROBLEMS = ("hangs", "processes left", "lost files", "unreadable checkpoints", "corrupt CSV files", "wrong endings")
LONGEST_PAUSE = 8  # seconds, which is more than the supervisor gives a job to wind down
TIME_LIMIT = 90


class Trial(NamedTuple):
    topology: Topology
    rank: int
    hook: str
    call: int
    fault: str
    share: float  # how late the fault comes, or how long it lasts, from 0 to 1

    @classmethod
    def draw(cls, seed):
        choose = random.Random(seed)
        topology = Topology.parse(choose.choice(TOPOLOGIES), permute_ranks=choose.random() < 0.5)
        hook, fault = choose.choice(HOOKS), list(FAULTS)[seed % len(FAULTS)]
        rank = 0 if fault == "write error" else choose.randrange(topology.world_size)  # only rank 0 writes
        call = 1 if hook in ("setup", "on_train_start") else choose.randint(1, 3)
        if fault.endswith("hand-back"):
            rank, hook, call = 0, "on_train_end", 1
        return cls(topology, rank, hook, call, fault, share=choose.random())


class ChaosError(Exception):
    pass


class Inject(Callback):
    def __init__(self, trial):
        self.trial, self.calls, self.main_pid = trial, 0, os.getpid()
        setattr(self, trial.hook, self.inject)

    def inject(self, trainer, module, *_, **__):
        trial = self.trial
        self.calls += 1
        if (trainer.global_rank, self.calls) != (trial.rank, trial.call) or os.getpid() == self.main_pid:
            return
        if trial.fault == "exception":
            raise ChaosError
        if trial.fault == "write error":
            size = int(trial.share * 1000)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        elif trial.fault.endswith("hand-back"):
            self.signal_while_sending(module.ballast.nbytes)
        else:  # a little later, so that it can also land in a write
            threading.Timer(0.05 * trial.share, self.signal).start()

    def signal(self):
        name = self.trial.fault.split()[0]
        if name == "SIGSTOP":
            subprocess.Popen(["sh", "-c", f"sleep {0.2 + LONGEST_PAUSE * self.trial.share}; kill -CONT {os.getpid()}"])
        is_for_worker = name in ("SIGKILL", "SIGSTOP") and not self.trial.fault.endswith("parent")
        os.kill(os.getpid() if is_for_worker else self.main_pid, getattr(signal, name))

    def signal_while_sending(self, size):
        send, cut = socket.socket.sendall, int(size * self.trial.share)

        def send_in_two(connection, data):
            if len(data) >= size:
                send(connection, data[:cut])
                self.signal()
                data = data[cut:]
            send(connection, data)

        socket.socket.sendall = send_in_two


class NewColumns(Regression):
    def __init__(self):
        super().__init__()
        self.register_buffer("ballast", torch.zeros(300_000), persistent=False)

    def on_train_start(self):
        self.ballast += 1

    def on_train_epoch_start(self):
        if self.global_rank == 0:  # the files of all earlier epochs have been written
            Path(self.trainer.default_root_dir, f"began-{self.current_epoch}").touch()

    def on_validation_epoch_end(self):
        self.log(f"column_{self.current_epoch}", 1.0)


def _train(trial, folder):
    from lightning_tpu.emulator.chips import chip_address
    from lightning_tpu.emulator.host import emulate_from_environment

    settings = Settings(trial.topology)
    os.environ.update(settings.variables())
    emulate_from_environment()
    if trial.fault == "busy chip":
        holder = socket.socket(socket.AF_UNIX)
        holder.bind(chip_address(settings.machine, trial.rank // trial.topology.threads))
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    callbacks = [Inject(trial), ModelCheckpoint(folder, save_last=True), OnExceptionCheckpoint(folder)]
    options = {"logger": CSVLogger(folder), "log_every_n_steps": 1, "enable_checkpointing": True}
    epochs = 4 if trial.fault == "SIGSTOP" or trial.fault.endswith("hand-back") else -1
    model, ending = NewColumns(), "finished"
    try:
        tpu_trainer(folder, callbacks=callbacks, max_epochs=epochs, **options).fit(
            model, tpu_batches(3), tpu_batches(2)
        )
    except BaseException as error:
        ending = f"raised {type(error).__name__}"
    changes = {bool(model.layer.bias != 0), *(model.ballast != 0).unique().tolist()}
    return f"{ending}, {'partly trained' if len(changes) > 1 else 'trained' if True in changes else 'untrained'}"


def _lost_files(folder):
    """Of the checkpoint and the logs, how many lack an epoch that had ended."""
    ended = len(list(Path(folder).glob("began-*"))) - 1
    if ended < 1:
        return 0
    checkpoint = Path(folder, "last.ckpt")
    has_weights = _is_readable(checkpoint) and torch.load(checkpoint, weights_only=True)["epoch"] >= ended - 1
    has_rows = any(f"column_{ended - 1}" in table.read_text() for table in Path(folder).rglob("metrics.csv"))
    return (not has_weights) + (not has_rows)


def _is_readable(checkpoint):
    try:
        return "optimizer_states" in torch.load(checkpoint, weights_only=True)
    except Exception:
        return False


def _is_whole(table):
    text = table.read_text()
    rows = list(csv.reader(text.splitlines()))
    return text.endswith("\n") and "step" in rows[0] and all(len(row) == len(rows[0]) for row in rows)


def run_trial(trial):
    """How the job ended, and the number of problems of each kind."""
    with tempfile.TemporaryDirectory() as folder:
        ending = run_in_fork(lambda: _train(trial, folder), TIME_LIMIT)
        expected = FAULTS[trial.fault]
        counts = (
            "It hangs" in ending,
            "left behind" in ending,
            _lost_files(folder),
            sum(not _is_readable(path) for path in Path(folder).rglob("*.ckpt")),
            sum(not _is_whole(path) for path in Path(folder).rglob("metrics.csv")),
            not any(text in ending for text in ((expected,) if isinstance(expected, str) else expected)),
        )
    return ending, Counter(dict(zip(PROBLEMS, map(int, counts))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial; each further one takes the next")
    options = parser.parse_args()
    total = Counter()
    for seed in range(options.seed, options.seed + options.trials):
        trial = Trial.draw(seed)
        ending, problems = run_trial(trial)
        total += problems
        place = f"{trial.topology.name}, rank {trial.rank}, {trial.hook}"
        print(f"{seed:3} {trial.fault} ({place}): {ending.strip()} {' '.join(+problems).upper()}", flush=True)
    print(f"{options.trials} emulated trials: " + ", ".join(f"{total[name]} {name}" for name in PROBLEMS))
    return bool(total)


if __name__ == "__main__":
    sys.exit(main())
