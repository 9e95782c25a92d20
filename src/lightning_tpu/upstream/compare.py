"""Runs the TPU tests of a clone on the emulator, without and with the fixes."""

import tempfile
from pathlib import Path

from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.upstream import ExportError, require_lightning
from lightning_tpu.upstream.changes import fork, listed
from lightning_tpu.upstream.forking_plugin import SKIPPED, run_tests

_LEFT_OUT = "test_xla_profiler.py"  # it opens a port on every interface


def compare(folder: Path, topology: Topology) -> int:
    """Print each test's outcomes and the counts. Returns 1 if the fixes break a test that they don't replace."""
    require_lightning(folder)
    stock, fixed = (_outcomes(folder.resolve(), topology, switch) for switch in "01")
    replaced = listed(fork().replaces_tests)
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
    return "passed" if problem is None else "skipped" if problem == SKIPPED else "failed"


def _outcomes(folder: Path, topology: Topology, switch: str) -> dict[str, str | None]:
    files = [path for path in sorted(folder.glob("tests/tests_*/**/test_*.py")) if path.name != _LEFT_OUT]
    files = [path for path in files if "tpu=True" in path.read_text(encoding="utf-8")]
    variables = {**Settings(topology, end_with_parent=True).variables(), "LIGHTNING_TPU": switch}
    variables |= {"PL_RUN_TPU_TESTS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    entries: list[tuple[str, str | None]] = []
    with tempfile.TemporaryDirectory() as scratch:
        # Upstream selects its standalone tests, or the others, through a variable
        for package in ("tests_fabric", "tests_pytorch"):
            paths = [str(path) for path in files if path.is_relative_to(folder / "tests" / package)]
            for standalone in "01" if paths else "":
                variables["PL_RUN_STANDALONE_TESTS"] = standalone
                arguments = ["-o", "addopts=", "-o", "filterwarnings=", *paths]
                entries += run_tests(folder, arguments, Path(scratch), variables).items()
    if not entries:
        raise ExportError(f"{folder} has no test that is marked `RunIf(tpu=True)`.")
    # A test is skipped in the pass that is not its own
    return dict(sorted(entries, key=lambda entry: (entry[0], entry[1] != SKIPPED)))
