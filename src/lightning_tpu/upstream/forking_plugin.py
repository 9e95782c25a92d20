"""Runs a clone's tests, each in a process of its own. This module is also the pytest plugin that does the forking."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork
from lightning_tpu.upstream import ExportError

SKIPPED = "skipped"
_JOB_VARIABLE = "LIGHTNING_TPU_TEST_JOB"
_TIME_LIMIT = 120


def run_tests(
    folder: Path,
    arguments: list[str],
    cwd: Path,
    variables: Mapping[str, str],
    machines: Mapping[str, Topology | None] | None = None,
) -> dict[str, str | None]:
    """Returns each test's problem: ``None`` if it has passed, ``SKIPPED``, or the text of its failure.

    ``machines`` gives a test, as ``file::name``, an emulated TPU of its own, or with ``None`` a machine that lacks
    torch_xla.

    """
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results")
        results.touch()
        hosts = {test: host and [host.name, host.permute_ranks] for test, host in (machines or {}).items()}
        environment = {
            **os.environ,
            **variables,
            "PYTHONPATH": os.pathsep.join(map(str, [folder / "src", folder / "tests", *_our_path()])),
            _JOB_VARIABLE: json.dumps({"results": str(results), "machines": hosts}),
        }
        command = [sys.executable, "-m", "pytest", "-p", __name__, "-p", "no:cacheprovider", "-q", "--color=no"]
        command += [f"--rootdir={folder}", f"--basetemp={scratch}/t", *arguments]
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        if done.returncode not in (0, 5) or "error" in done.stdout.rstrip().rpartition("\n")[2]:
            raise ExportError(f"pytest could not load the tests of {folder}:\n{done.stdout}{done.stderr}")
        return dict(json.loads(line) for line in results.read_text().splitlines())


def _our_path() -> list[str]:
    """Where this package is, if it was found through ``PYTHONPATH``."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [os.path.abspath(entry) for entry in entries if entry and Path(entry, "lightning_tpu").is_dir()]


def pytest_runtestloop(session: Any) -> bool:
    from _pytest.runner import runtestprotocol

    job = json.loads(os.environ[_JOB_VARIABLE])
    if any(job["machines"].values()):
        importlib.import_module("lightning_tpu.emulator.custom_call").entry_points()  # once, ahead of the forks

    def run(item: Any, name: str) -> str | None:
        if (function := name.partition("[")[0]) in job["machines"]:
            _become(job["machines"][function], item)
        reports = runtestprotocol(item, log=False)
        failures = [report.longreprtext for report in reports if report.failed]
        return "\n".join(failures) or (SKIPPED if any(report.skipped for report in reports) else None)

    with Path(job["results"]).open("a") as results:
        for test in session.items:
            name = test.nodeid.removeprefix("tests/")
            problem = run_in_fork(lambda test=test, name=name: run(test, name), _TIME_LIMIT)  # type: ignore[misc]
            print(json.dumps([name, problem]), file=results, flush=True)
    return True


def _become(machine: list[Any] | None, item: Any) -> None:
    """The tests were collected with torch_xla and without a TPU, and Lightning has remembered both."""
    accelerators = importlib.import_module("lightning.fabric.accelerators.xla")
    for method in (accelerators.XLAAccelerator.auto_device_count, accelerators.XLAAccelerator.is_available):
        getattr(method, "cache_clear", lambda: None)()
    if machine is None:
        accelerators._XLA_AVAILABLE.available = False
        loaded = [name for name in sys.modules if name.startswith("torch_xla.")]
        sys.modules.update(dict.fromkeys(["torch_xla", *loaded]))  # type: ignore[arg-type]
        return
    item.own_markers[:] = [mark for mark in item.own_markers if not (mark.name == "skipif" and mark.kwargs.get("tpu"))]
    os.environ.update(Settings(Topology.parse(*machine)).variables())
    importlib.import_module("lightning_tpu.emulator.host").emulate_from_environment()
