"""Runs drawn scripts on an emulated TPU, and compares each with one CPU device."""

import argparse
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import torch

from lightning_tpu.emulator.topology import Topology
from support.commands import CLI, ROOT
from tests_end_to_end.scripts.model import logged_rows, run
from tests_end_to_end.scripts.reference import reference_for, steps_of_ranks
from tests_end_to_end.scripts.script import Script


def _run_on_host(scripts, folder):
    for script in scripts:
        found = run(script, folder / str(script.seed), accelerator="tpu")
        (folder / str(script.seed) / f"found-{os.getpid()}").write_bytes(pickle.dumps(found))


def _compare(script, folder, hosts):
    ours = [pickle.loads(path.read_bytes()) for path in folder.glob("found-*")]
    assert len(ours) == hosts, "the script did not end"
    model_class = reference_for(steps_of_ranks(folder, script.ranks))
    expected = run(script, folder / "cpu", model_class, accelerator="cpu", devices=1)
    expected["metrics.csv"] = logged_rows(folder / "cpu")
    for found in ours:
        for name in ("loss", "rare"):  # which the reference logs under its two other names alone
            found["monitored"].pop(name, None)
        torch.testing.assert_close({**found, "metrics.csv": logged_rows(folder)}, expected, atol=1e-4, rtol=1e-4)


def _sweep(scripts, topology, folder, arguments):
    """Returns the number of scripts that fail."""
    command = [CLI, "emulate", topology.name, "--", sys.executable, "-m", __package__, *arguments, "--into", folder]
    environment = {"PL_XLA_STALL_TIMEOUT": "120", **os.environ, "PYTHONPATH": str(ROOT / "tests")}
    environment.pop("TORCH_DEVICE_BACKEND_AUTOLOAD", None)
    emulation = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    failures = 0
    for script in scripts:
        try:
            _compare(script, folder / str(script.seed), topology.hosts)
        except AssertionError:
            failures += 1
            print(script, traceback.format_exc(limit=0), sep="\n", flush=True)
            if emulation.returncode and not list((folder / str(script.seed)).glob("found-*")):
                print(emulation.stderr[-6000:])
                return failures + len(scripts) - scripts.index(script) - 1
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topology")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    topology = Topology.parse(options.topology).for_installed_backend()
    scripts = [Script.draw(seed, topology.world_size) for seed in range(options.first, options.first + options.count)]
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    if options.into:
        return _run_on_host(scripts, options.into)

    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        failures = _sweep(scripts, topology, Path(folder), sys.argv[1:])
    passed, seconds = len(scripts) - failures, time.monotonic() - start
    print(f"{passed} of {len(scripts)} scripts match one device on an emulated {options.topology} ({seconds:.0f} s).")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
