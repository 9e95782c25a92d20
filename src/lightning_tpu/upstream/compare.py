"""Runs the TPU tests of a clone on the emulator, without and with the fixes."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lightning_tpu.catalog import all_fixes
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.upstream import ExportError, forking_plugin
from lightning_tpu.upstream.clone import require_lightning

_LEFT_OUT = "test_xla_profiler.py"  # it opens a port on every interface


def compare(folder: Path, topology: Topology) -> int:
    """Print each test's outcomes and the counts. Returns 1 if the fixes break a test that they don't replace."""
    require_lightning(folder)
    stock, fixed = (_outcomes(folder.resolve(), topology, switch) for switch in "01")
    replaced = {test for fix in all_fixes() for test in fix.replaces_tests}
    broken = []
    print(f"{'stock':8}{'fixed':8}test")
    for test in stock:
        is_replaced = test.partition("[")[0] in replaced
        print(f"{_word(stock[test]):8}{_word(fixed[test]):8}{test}{' (replaced)' if is_replaced else ''}")
        if stock[test] is None and fixed[test] is not None and not is_replaced:
            broken.append(test)
    for test in broken:
        print(f"\n{test} passes on stock, and with the fixes gives:\n{fixed[test]}")
    for name, outcomes in (("stock", stock), ("fixed", fixed)):
        words = [_word(problem) for problem in outcomes.values()]
        counts = ", ".join(f"{words.count(word)} {word}" for word in ("passed", "failed", "skipped"))
        print(f"{name}: {counts} (emulated {topology.name})")
    return int(bool(broken))


def _word(problem: str | None) -> str:
    return "passed" if problem is None else "skipped" if problem == "skipped" else "failed"


def _outcomes(folder: Path, topology: Topology, switch: str) -> dict[str, str | None]:
    files = [path for path in sorted(folder.glob("tests/tests_*/**/test_*.py")) if path.name != _LEFT_OUT]
    files = [path for path in files if "tpu=True" in path.read_text(encoding="utf-8")]
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results")
        results.touch()
        variables = {
            **os.environ,
            **Settings(topology, end_with_parent=True).variables(),
            "LIGHTNING_TPU": switch,
            "PL_RUN_TPU_TESTS": "1",
            "PYTHONPATH": os.pathsep.join([str(folder / "src"), str(folder / "tests")]),
            "PYTHONDONTWRITEBYTECODE": "1",
            forking_plugin.RESULTS_VARIABLE: str(results),
        }
        # Upstream selects its standalone tests, or the others, through a variable
        for package in ("tests_fabric", "tests_pytorch"):
            paths = [str(path) for path in files if path.is_relative_to(folder / "tests" / package)]
            for standalone in "01" if paths else "":
                command = [sys.executable, "-m", "pytest", "-p", forking_plugin.__name__, "-p", "no:cacheprovider"]
                command += ["-o", "addopts=", "-o", "filterwarnings=", "-q", *paths]
                variables["PL_RUN_STANDALONE_TESTS"] = standalone
                done = subprocess.run(command, cwd=scratch, env=variables, capture_output=True, text=True)
                if done.returncode not in (0, 5) or "error" in done.stdout.rstrip().rpartition("\n")[2]:
                    raise ExportError(f"pytest could not load the tests of {folder}:\n{done.stdout}{done.stderr}")
        entries = [json.loads(line) for line in results.read_text().splitlines()]
    if not entries:
        raise ExportError(f"{folder} has no test that is marked `RunIf(tpu=True)`.")
    # A test is skipped in the pass that is not its own
    return dict(sorted(entries, key=lambda entry: (entry[0], entry[1] != "skipped")))
