"""Seeded fault injection on the emulator: ``make chaos``."""

import argparse
import csv
import logging
import os
import random
import resource
import signal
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
}
PROBLEMS = ("hangs", "processes left", "unreadable checkpoints", "corrupt CSV files", "wrong endings")
TIME_LIMIT = 90


class Trial(NamedTuple):
    topology: Topology
    rank: int
    hook: str
    call: int
    fault: str
    delay: float

    @classmethod
    def draw(cls, seed):
        choose = random.Random(seed)
        topology = Topology.parse(choose.choice(TOPOLOGIES), permute_ranks=choose.random() < 0.5)
        hook, fault = choose.choice(HOOKS), list(FAULTS)[seed % len(FAULTS)]
        rank = 0 if fault == "write error" else choose.randrange(topology.world_size)  # only rank 0 writes
        call = 1 if hook in ("setup", "on_train_start") else choose.randint(1, 3)
        return cls(topology, rank, hook, call, fault, delay=choose.uniform(0, 0.05))


class ChaosError(Exception):
    pass


class Inject(Callback):
    def __init__(self, trial):
        self.trial, self.calls, self.main_pid = trial, 0, os.getpid()
        setattr(self, trial.hook, self.inject)

    def inject(self, trainer, *_, **__):
        trial = self.trial
        self.calls += 1
        if (trainer.global_rank, self.calls) != (trial.rank, trial.call) or os.getpid() == self.main_pid:
            return
        if trial.fault == "exception":
            raise ChaosError
        if trial.fault == "write error":
            size = int(trial.delay * 20_000)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        else:  # a little later, so that it can also land in a write
            pid = os.getpid() if trial.fault == "SIGKILL" else self.main_pid
            threading.Timer(trial.delay, os.kill, (pid, getattr(signal, trial.fault.split()[0]))).start()


class NewColumns(Regression):
    def on_validation_epoch_end(self):
        self.log(f"column_{self.current_epoch}", 1.0)


def _train(trial, folder):
    from lightning_tpu.emulator.host import emulate_from_environment

    os.environ.update(Settings(trial.topology).variables())
    emulate_from_environment()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    callbacks = [Inject(trial), ModelCheckpoint(folder, save_last=True), OnExceptionCheckpoint(folder)]
    options = {"logger": CSVLogger(folder), "log_every_n_steps": 1, "enable_checkpointing": True, "max_epochs": -1}
    try:
        tpu_trainer(folder, callbacks=callbacks, **options).fit(NewColumns(), tpu_batches(3), tpu_batches(2))
    except BaseException as error:
        return f"raised {type(error).__name__}"
    return "finished"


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
            sum(not _is_readable(path) for path in Path(folder).rglob("*.ckpt")),
            sum(not _is_whole(path) for path in Path(folder).rglob("metrics.csv")),
            not any(text in ending for text in ((expected,) if isinstance(expected, str) else expected)),
        )
    return ending, Counter(dict(zip(PROBLEMS, map(int, counts))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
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
