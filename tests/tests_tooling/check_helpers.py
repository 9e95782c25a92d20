"""Runs `lightning-tpu check` on a script that is given as text."""

import json
import sys
from pathlib import Path

import pytest

from lightning_tpu.check import sandbox
from lightning_tpu.isolation import run_in_fork
from support.commands import CLI, run

MODEL = """
import torch
import lightning as L

class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

def rows(count=8000, **options):
    return torch.utils.data.DataLoader(torch.randn(count, 4), batch_size=4, **options)

def make_trainer(logger=False, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return L.Trainer(accelerator="tpu", max_epochs=100, logger=logger, **quiet, **options)
"""


@pytest.fixture(scope="session")
def _overlay(tmp_path_factory):
    """Containers allow none, and the check then refuses to start a script."""
    scratch, shared = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("shared")
    if (failure := run_in_fork(lambda: sandbox.enter(scratch, shared), 60)) and "[Errno" in failure:
        pytest.skip(f"this machine allows no overlay file system: {failure.splitlines()[-1]}")


def check(topology, source, *arguments, steps=8, flags=(), cli=CLI, python=sys.executable, **options):
    """Returns the output and the report."""
    Path("script.py").write_text(source)
    own = ["--steps", steps, "--json", "report.json", *flags]
    output = run(cli, "check", topology, *own, "--", python, "script.py", *arguments, **options)
    return output, json.loads(Path("report.json").read_text())


def line_of(code):
    """How the report names the script's first line that holds it."""
    lines = enumerate(Path("script.py").read_text().splitlines(), 1)
    return next(f"script.py:{number} (`{line.strip()}`)" for number, line in lines if code in line)
