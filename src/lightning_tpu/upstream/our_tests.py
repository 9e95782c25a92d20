"""Which of our tests belong to a fix, and how they read in Lightning's suite."""

import ast
import functools
from pathlib import Path

from lightning_tpu.catalog import Fix, all_fixes
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.upstream import ExportError

TESTS = Path(__file__).parents[3] / "tests"
_TPU_MARKERS = ("tpu", "emulated")
_OUR_MARKERS = (*_TPU_MARKERS, "report", "stock", "time_limit")


def tests_of(fix: Fix) -> list[str]:
    """The tests that a fix adds, as ``file::name``. A file stands for those of its tests that no fix names singly."""
    singly = {test for other in all_fixes() for test in (*other.tests, *other.replaces_tests) if "::" in test}
    tests = []
    for entry in fix.tests:
        path, _, name = entry.partition("::")
        written = [f"{path}::{test}" for test in tests_in(_source(path))]
        if name and entry not in written:
            raise ExportError(f"The fix {fix.name} names the test {entry}, which does not exist.")
        tests += [entry] if name else [test for test in written if test not in singly]
    return tests


@functools.cache
def tests_in(source: str) -> dict[str, ast.FunctionDef]:
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    return {function.name: function for function in functions if function.name.startswith("test_")}


def markers_of(test: str) -> dict[str, ast.expr]:
    path, _, name = test.partition("::")
    return {_marker_name(decorator): decorator for decorator in tests_in(_source(path))[name].decorator_list}


def topology_of(test: str) -> Topology | None:
    """The host that the test's marker asks to have emulated, or ``None`` for a test that runs on a CPU."""
    markers = markers_of(test)
    marker = next((markers[name] for name in _TPU_MARKERS if name in markers), None)
    if marker is None:
        return None
    names = [ast.literal_eval(argument) for argument in getattr(marker, "args", ())]
    options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in getattr(marker, "keywords", ())}
    return Topology.parse(next(iter(names), "2x2"), options.get("permute_ranks", False)).for_installed_backend()


def as_upstream_writes_it(path: str) -> str:
    """The file without our markers, and with ``RunIf`` on the tests that need a TPU."""
    lines = _source(path).splitlines(keepends=True)
    for function in reversed(tests_in(_source(path)).values()):
        for decorator in reversed(function.decorator_list):
            if (name := _marker_name(decorator)) in _OUR_MARKERS:
                replacement = ["@RunIf(tpu=True, standalone=True)\n"] if name in _TPU_MARKERS else []
                lines[decorator.lineno - 1 : decorator.end_lineno] = replacement
    return f"{''.join(lines)}\nfrom {path.partition('/')[0]}.helpers.runif import RunIf\n"


def _marker_name(decorator: ast.expr) -> str:
    return ast.unparse(getattr(decorator, "func", decorator)).removeprefix("pytest.mark.")


def _source(path: str) -> str:
    if not (TESTS / path).is_file():
        raise ExportError(f"The list of fixes names {path}, which is not in {TESTS}.")
    return (TESTS / path).read_text(encoding="utf-8")
