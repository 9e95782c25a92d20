"""Runs a script on every core and on one CPU device, at the same global batch, and compares results and logs.

Most scripts take one optimizer step for each epoch, so that the order of the rows doesn't matter. They use plain SGD,
since Adam would take the same step for a gradient of the wrong size.
"""

import csv
import os
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from lightning.pytorch import seed_everything
from lightning.pytorch.loggers import CSVLogger
from lightning_tpu.isolation import run_in_fork
from tests_pytorch.helpers.xla import world_size

ROWS = 32
TOLERANCE = {"atol": 2e-5, "rtol": 1e-4}


@dataclass(frozen=True)
class Setup:
    """All that differs between the runs of a script."""

    accelerator: str = "cpu"
    devices: int = 1
    batch_size: int = ROWS
    lr: float = 0.05

    @property
    def hardware(self):
        return {"accelerator": self.accelerator, "devices": self.devices}

    @property
    def options(self):
        """For a Trainer."""
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        return {**self.hardware, **quiet, "logger": CSVLogger("."), "log_every_n_steps": 1}


def compare(script):
    """Returns the cores' result. ``script(setup)`` returns a dictionary that holds the trained ``weights``."""
    cores = world_size()
    expected = _run("one-device", script, Setup())
    # A comparison is worth something only if wrong runs fail it
    for name, setup in {"untrained": Setup(lr=1e-12), "rank-alone": Setup(batch_size=ROWS // cores)}.items():
        wrong = _run(name, script, setup)
        with pytest.raises(AssertionError, match="not close"):
            torch.testing.assert_close(wrong["weights"], expected["weights"], atol=1e-3, rtol=1e-3)

    result = _run("cores", script, Setup("tpu", cores, ROWS // cores))
    torch.testing.assert_close(result, expected, **TOLERANCE)
    return result


def _run(name, script, setup):
    folder = Path(name).resolve()
    folder.mkdir()

    def run():
        os.chdir(folder)
        seed_everything(0, verbose=False)
        result = script(setup)
        (folder / "result").write_bytes(pickle.dumps({**result, "logged": _logged(folder)}))

    if setup.accelerator == "cpu":
        failure = run_in_fork(run, 120)
        assert failure is None, f"The run {name!r} failed on the CPU:\n{failure}"
    else:  # in the test's own process, which is the emulated host
        run()
    return pickle.loads((folder / "result").read_bytes())


def _logged(folder):
    """The values of each column, over every ``metrics.csv`` of the run."""
    columns = {}
    for path in sorted(folder.rglob("metrics.csv")):
        for row in csv.DictReader(path.read_text().splitlines()):
            for name, value in row.items():
                if value:
                    columns.setdefault(name, []).append(float(value))
    return columns


def weights(module):
    return {name: parameter.detach().cpu() for name, parameter in module.named_parameters()}


def waves(count, length):
    """Time series that differ in phase and period."""
    series, time = torch.arange(count)[:, None], torch.arange(length)
    return (torch.sin(series + time * (0.3 + series / 40)) + 2).numpy()
