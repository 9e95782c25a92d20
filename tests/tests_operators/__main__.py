"""Runs every entry of PyTorch's databases on one device, and lists what differs from the CPU."""

import argparse
import collections
import functools
import json
import logging
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

from lightning.fabric import Fabric
from lightning_tpu.isolation import run_in_fork
from tests_operators.comparison import fault_of
from tests_operators.entries import draw, entries

SAMPLES = {"float32": 10, "bfloat16": 3, "int64": 2, "bool": 2}
JOBS_IN_A_PROCESS = 120
TIME_LIMIT = 600  # seconds for a process
VERDICTS = ("wrong", "raises", "refused")  # the worst first
# Layers, losses and optimizers, which must not even raise
ORDINARY = re.compile(r"nn\.|optim\.")


def _work(jobs, seed, folder):
    """Notes each sample before it runs and each job's faults after, since an operator may end the process."""
    with open(folder / "output", "w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    fabric = Fabric(accelerator="tpu", devices=1)
    fabric.launch()
    for entry, dtype, count in jobs:
        faults = {}
        for case in draw(entry, dtype, count, seed):
            given = tree_map_only(torch.Tensor, lambda x: f"{str(x.dtype)[6:]}{[*x.shape]}", case.given)
            (folder / "sample").write_text(sample := " ".join(str(given).split())[:200])
            if fault := fault_of(entry.name, case, dtype, fabric.device):
                faults.setdefault(fault[:14], f"{fault}, given {sample}")
        with open(folder / "faults", "a") as file:
            print(json.dumps(sorted(faults.values(), key=lambda fault: VERDICTS.index(fault.split()[0]))), file=file)


def _faults_of(jobs, seed):
    """The faults of each job, the worst first."""
    while jobs:
        with tempfile.TemporaryDirectory() as name:
            folder, some = Path(name), jobs[:JOBS_IN_A_PROCESS]
            for file in ("faults", "sample"):
                (folder / file).touch()
            problem = run_in_fork(functools.partial(_work, some, seed, folder), TIME_LIMIT)
            found = [json.loads(line) for line in (folder / "faults").read_text().splitlines()]
            if len(found) < len(some):
                found.append([f"crashes {problem.splitlines()[-1]} given {(folder / 'sample').read_text()}"])
        yield from found
        jobs = jobs[len(found) :]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the entries' names")
    for name, count in SAMPLES.items():
        parser.add_argument(f"--{name}", type=int, default=count, help=f"samples for each entry ({count})")
    parser.add_argument("--seed", type=int, default=0, help="picks the samples")
    options = parser.parse_args()
    counts = {getattr(torch, name): getattr(options, name) for name in SAMPLES}
    chosen = [entry for entry in entries() if re.search(options.pattern, entry.name)]
    jobs = [(entry, dtype, count) for entry in chosen for dtype, count in counts.items() if count]
    if not jobs:
        parser.error(f"No entry's name matches {options.pattern!r}. They are like `roll`, `nn.ELU` and `optim.Adam`.")
    verdicts, failures = collections.Counter(), 0
    for (entry, dtype, _), faults in zip(jobs, _faults_of(jobs, options.seed)):
        verdict = faults[0].split()[0] if faults else "right"
        verdicts[verdict] += 1
        may_raise = not (dtype.is_floating_point and ORDINARY.match(entry.name))
        failures += verdict not in ("right", "refused") and not (verdict == "raises" and may_raise)
        for fault in faults:
            print(entry.name, str(dtype)[6:], fault, flush=True)
    print(f"{len(chosen)} entries, in each type: {dict(verdicts)}. {failures} fail.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
