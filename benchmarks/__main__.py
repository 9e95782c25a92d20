"""Runs the programs of each case in turn, several times over, and prints the medians."""

import argparse
import functools
import importlib
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork

# program: (module, function, arguments)
Programs = dict[str, tuple[str, str, dict[str, Any]]]


def _both(function: str, **arguments: Any) -> Programs:
    return dict.fromkeys(("ours", "stock"), ("with_lightning", function, arguments))


def _training(**arguments: Any) -> Programs:
    by_hand = {
        "by hand": ("by_hand", "train", arguments),
        "accelerate": ("by_hand", "train_with_accelerate", arguments),
    }
    return _both("train", **arguments) | by_hand


def _prediction(**arguments: Any) -> Programs:
    return _both("predict", **arguments) | {"per rank": ("with_lightning", "predict", {**arguments, "gather": False})}


CASES: dict[str, Programs] = {
    **{f"MLP, {count} metrics": _training(model="mlp", metrics=count) for count in (0, 1, 10)},
    "MLP, max_time": _both("train", model="mlp", metrics=0, max_time="01:00:00:00"),
    "transformer, 1 metric": _training(model="transformer", metrics=1),
    "validation, 40 batches": _both("evaluate", batches=40),
    "validation, 400 batches": _both("evaluate", batches=400),
    "validation, 4000 batches": {"ours": _both("evaluate", batches=4000)["ours"]},  # stock takes many minutes
    "empty fit": _both("empty_fit"),
    **{
        f"hand-back, {count:,} objects": {"ours": ("hand_back", "hand_back", {"objects": count})}
        for count in (100_000, 1_000_000)
    },
    **{
        f"prediction, {interval}, {rows:,} rows": _prediction(rows=rows, interval=interval)
        for interval in ("epoch", "batch")
        for rows in (100_000, 1_000_000)
    },
}


def _run(program: str, module: str, function: str, arguments: dict[str, Any], folder: str) -> None:
    os.environ["LIGHTNING_TPU"] = "0" if program == "stock" else "1"
    run = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    os.chdir(folder)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    run(**arguments)


def _measure(program: str, module: str, function: str, arguments: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        if problem := run_in_fork(functools.partial(_run, program, module, function, arguments, folder), 600):
            sys.exit(f"{program} failed:\n{problem}")
        return json.loads(Path(folder, "figures").read_text())


def _emulate() -> None:
    """Loads what is slow to import, but not Lightning, which each run imports with or without the fixes."""
    # XLA's own optimization level, and one thread per rank
    os.environ.update(XLA_FLAGS="--xla_backend_optimization_level=3 --xla_llvm_disable_expensive_passes=false")
    os.environ.update(Settings(Topology.parse("2x1")).variables(), OMP_NUM_THREADS="1")
    importlib.import_module("lightning_tpu.emulator.host").emulate_from_environment()
    importlib.import_module("torchmetrics")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases with this in their name")
    options = parser.parse_args()
    cases = {name: programs for name, programs in CASES.items() if options.only in name}
    if not cases or options.repeats < 1:
        parser.error(f"Nothing to run. The cases are: {'; '.join(CASES)}")
    _emulate()

    print(f"Emulated 2x1 on {os.cpu_count()} CPU cores. Medians of {options.repeats} runs, and ours / theirs.")
    for name, programs in cases.items():
        runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(options.repeats):
            for program, call in programs.items():
                for figure, value in _measure(program, *call).items():
                    runs[figure][program].append(value)
        print(f"\n{name}")
        for figure, values in runs.items():
            medians = {program: statistics.median(series) for program, series in values.items()}
            cells = [
                f"{program} {median:.4g}"
                + (f" ({medians['ours'] / median:.2f})" if median and program != "ours" else "")
                for program, median in medians.items()
            ]
            print(f"  {figure:13}" + "".join(cell.ljust(26) for cell in cells).rstrip(), flush=True)


if __name__ == "__main__":
    main()
