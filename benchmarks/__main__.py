"""Runs the programs of each case in turn, several times over, and prints the medians."""

import argparse
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.ratios import paired_ratio
from lightning_tpu.backend import TORCHTPU, installed_backend
from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork

# program: (module, function, arguments)
Programs = dict[str, tuple[str, str, dict[str, Any]]]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_TIMES = ("ms", "seconds", "CPU s")
_DOWNLOAD = """
from huggingface_hub import snapshot_download, try_to_load_from_cache
import jsonargparse, sys, transformers
model = sys.argv[1]
if not all(try_to_load_from_cache(model, name) for name in ("config.json", "model.safetensors", "tokenizer.json")):
    snapshot_download(model, allow_patterns=["config.json", "model.safetensors", "*token*", "vocab.txt"])
"""


class Case(NamedTuple):
    programs: Programs
    rounds: int = 5
    once: tuple[str, ...] = ()  # programs that are slow, and far enough from ours for one run to tell
    needs_encoder: bool = False


def _both(function: str, module: str = "with_lightning", **arguments: Any) -> Programs:
    return dict.fromkeys(("ours", "stock"), (module, function, arguments))


def _training(model: str, metrics: int, **options: Any) -> Programs:
    arguments = {"model": model, "metrics": metrics}
    ours = ("with_lightning", "train", arguments | options)
    return {
        "ours": ours,
        "by hand": ("by_hand", "train", arguments),
        "foreach": ("by_hand", "train", arguments | {"foreach": True}),
        "accelerate": ("by_hand", "train_with_accelerate", arguments),
        "stock": ours,
    }


def _against(module: str, function: str, **options: Any) -> Programs:
    arguments = {"model": "transformer", "metrics": 1, **options}
    return {"ours": ("with_lightning", function, arguments), "by hand": (module, function, arguments)}


def _on_torchtpu(**options: Any) -> Programs:
    programs = _against("by_hand_torchtpu", "train", **options)
    module, function, arguments = programs["by hand"]
    return {**programs, "packed": (module, function, arguments | {"packed": True})}


def _prediction(**arguments: Any) -> Programs:
    ours = ("with_lightning", "predict", arguments)
    return {"ours": ours, "per rank": ("with_lightning", "predict", {**arguments, "gather": False}), "stock": ours}


def _collecting(**arguments: Any) -> Programs:
    ours = ("with_lightning", "collect", arguments)
    return {"ours": ours, "per rank": ("with_lightning", "collect", {**arguments, "pad_eval": True})}


def _finetuning(**arguments: Any) -> Programs:
    return {"ours": ("finetuning", "train", arguments), "by hand": ("finetuning", "train_by_hand", arguments)}


_RESUMING = Case({"ours": ("resuming", "resume", {"batch": 100_000}), "at 10": ("resuming", "resume", {"batch": 10})})
CASES = {
    "MLP, 0 metrics": Case(_training("mlp", 0)),
    "MLP, 1 metric": Case(_training("mlp", 1), once=("stock",)),
    "MLP, 10 metrics": Case(_training("mlp", 10), once=("stock",)),
    "MLP, 10 metrics in a log_dict": Case(_training("mlp", 10, log_dict=True), rounds=8, once=("stock",)),
    "MLP, max_time": Case(_both("train", model="mlp", metrics=0, max_time="01:00:00:00"), rounds=3),
    "transformer, 1 metric": Case(_training("transformer", 1), rounds=12, once=("accelerate", "stock")),
    "sharded transformer, 1 metric": Case(_against("by_hand", "train_sharded"), rounds=12),
    "MiniLM fine-tune": Case(_finetuning(encoder=ENCODER, layers=2), rounds=2, needs_encoder=True),
    "validation, 40 batches": Case(_both("evaluate", batches=40), rounds=3),
    "validation, 400 batches": Case(_both("evaluate", batches=400), rounds=3, once=("stock",)),
    # Stock takes many minutes
    "validation, 4000 batches": Case({"ours": _both("evaluate", batches=4000)["ours"]}, rounds=1),
    **{
        f"validation into lists, {way}, {rows:,} rows": Case(_collecting(rows=rows, reads_each=each), rounds, once)
        for way, each, once in (("each read", True, ()), ("joined on the device", False, ("per rank",)))
        for rows, rounds in ((20_000, 9), (200_000, 3))
    },
    "resuming at batch 100,000": _RESUMING,
    "empty fit": Case(_both("empty_fit")),
    "import lightning": Case(_both("import_lightning", module="importing"), rounds=3),
    **{
        f"hand-back, {count:,} objects": Case({"ours": ("hand_back", "hand_back", {"objects": count})}, rounds)
        for count, rounds in ((100_000, 9), (1_000_000, 5))
    },
    **{
        f"prediction, {interval}, {rows:,} rows": Case(_prediction(rows=rows, interval=interval), rounds, ("stock",))
        for interval in ("epoch", "batch")
        for rows, rounds in ((100_000, 5), (1_000_000, 3))
    },
}
if installed_backend() == TORCHTPU:
    CASES = {
        f"transformer on TorchTPU, {mode}": Case(_on_torchtpu(compiled=compiled), rounds=6)
        for mode, compiled in (("fused", False), ("compiled", True))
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
    os.environ.update(Settings(Topology.parse("2x1")).variables(), OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    os.environ["PL_XLA_CACHE_GB"] = "0"
    emulate_here()
    importlib.import_module("torchmetrics")


def _why_no_encoder() -> str | None:
    """Downloads the model if need be, in another process, so that no run reaches the hub."""
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    try:
        subprocess.run(
            [sys.executable, "-c", _DOWNLOAD, ENCODER], env=environment, capture_output=True, timeout=120, check=True
        )
    except subprocess.TimeoutExpired:
        return "no answer within 120 s"
    except subprocess.CalledProcessError as error:
        return error.stderr.decode().strip().rpartition("\n")[2]
    return None


def _run_case(case: Case, rounds: int) -> dict[str, dict[str, list[float]]]:
    """The values of each figure and program, by round."""
    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: {program: [] for program in case.programs})
    for index in range(rounds):
        programs = [program for program in case.programs if index == 0 or program not in case.once]
        for program in reversed(programs) if index % 2 else programs:  # so that none is always first
            for figure, value in _measure(program, *case.programs[program]).items():
                runs[figure][program].append(value)
    return runs


def _row(figure: str, values: dict[str, list[float]]) -> str:
    cells = [
        f"{program} {statistics.median(series):.4g}"
        + (f" ({paired_ratio(values['ours'], series)})" if figure in _TIMES and program != "ours" else "")
        for program, series in values.items()
    ]
    return f"  {figure:13}{cells[0]:13}" + "".join(cell.ljust(39) for cell in cells[1:]).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, help="rounds for every case, in place of each one's own number")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases with this in their name")
    options = parser.parse_args()
    cases = {name: case for name, case in CASES.items() if options.only in name}
    if not cases or (options.repeats is not None and options.repeats < 1):
        parser.error(f"Nothing to run. The cases are: {'; '.join(CASES)}")
    no_encoder = any(case.needs_encoder for case in cases.values()) and _why_no_encoder()
    _emulate()

    print(f"Emulated 2x1 on {os.cpu_count()} CPU cores. Medians, and for times ours / theirs with a 95% interval.")
    for name, case in cases.items():
        if case.needs_encoder and no_encoder:
            print(f"\n{name}: skipped, since the model can't be downloaded or loaded ({no_encoder})", flush=True)
            continue
        rounds, start = options.repeats or case.rounds, time.monotonic()
        runs = _run_case(case, rounds)
        once = f", one of them with {' and '.join(case.once)}" if case.once and rounds > 1 else ""
        print(f"\n{name} (rounds: {rounds}{once}; {time.monotonic() - start:.0f} s)")
        print(*(_row(figure, values) for figure, values in runs.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
