"""Runs a clone's tests with pytest, each in a process of its own."""

import functools
import importlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.backend import XLA, installed_backend
from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork, switch_threads_only_when_blocked
from lightning_tpu.upstream import ExportError

SKIPPED = "skipped"
_TIME_LIMIT = 120  # seconds for one test
_SESSION_TIME_LIMIT = 7200


def run_tests(
    folder: Path,
    arguments: list[str],
    cwd: Path,
    variables: Mapping[str, str],
    machines: Mapping[str, Topology | None] | None = None,
) -> dict[str, str | None]:
    """Returns each test's problem: ``None`` if it has passed, ``SKIPPED``, or the text of its failure.

    pytest runs in a fork, which imports the clone's Lightning and reuses every library that is loaded already.
    ``machines`` gives a test, as ``file::name``, an emulated TPU of its own, or with ``None`` a machine that lacks
    torch_xla.

    """
    assert "lightning" not in sys.modules

    def session(scratch: str) -> str | None:
        import pytest

        with open(f"{scratch}/output", "w") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        sys.path[:0] = paths = [str(folder / "src"), str(folder / "tests")]
        os.environ.update(variables, PYTHONPATH=os.pathsep.join(paths))
        sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
        os.chdir(cwd)
        if EMULATE_VARIABLE in variables:
            emulate_here()
        options = ["-p", "no:cacheprovider", "-q", "--color=no", f"--rootdir={folder}", f"--basetemp={scratch}/t"]
        status = pytest.main([*options, "--tb=short", *arguments], [_Forking(Path(scratch, "results"), machines or {})])
        return None if status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) else f"Status: {status!r}"

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "results").touch()
        if problem := run_in_fork(functools.partial(session, scratch), _SESSION_TIME_LIMIT):
            output = Path(scratch, "output").read_text()
            raise ExportError(f"pytest could not load the tests of {folder}:\n{output}{problem}")
        return dict(json.loads(line) for line in Path(scratch, "results").read_text().splitlines())


class _Forking:
    """The plugin that takes the place of pytest's loop."""

    def __init__(self, results: Path, machines: Mapping[str, Topology | None]) -> None:
        self._parent = os.getppid()
        self._results = results
        self._machines = machines

    def pytest_runtestloop(self, session: Any) -> bool:
        if any(self._machines.values()) and installed_backend() == XLA:
            importlib.import_module("lightning_tpu.emulator.custom_call").entry_points()  # once, ahead of the forks
        with self._results.open("a") as results:
            for item in session.items:
                if os.getppid() != self._parent:
                    break
                name = item.nodeid.removeprefix("tests/")
                problem = run_in_fork(functools.partial(self._run, item, name.partition("[")[0]), _TIME_LIMIT)
                print(json.dumps([name, problem]), file=results, flush=True)
        return True

    def _run(self, item: Any, function: str) -> str | None:
        from _pytest.runner import runtestprotocol

        signal.alarm(_TIME_LIMIT + 10)  # for when this command is stopped, and nothing enforces the limit any more
        if function in self._machines:
            _become(self._machines[function], item)
        reports = runtestprotocol(item, log=False)
        failures = [report.longreprtext for report in reports if report.failed]
        return "\n".join(failures) or (SKIPPED if any(report.skipped for report in reports) else None)


def _become(machine: Topology | None, item: Any) -> None:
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
    if machine.threads > 1:
        switch_threads_only_when_blocked()
    os.environ.update(Settings(machine, end_with_parent=True).variables())
    emulate_here()
