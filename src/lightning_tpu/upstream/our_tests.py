"""Where the tests of an export come from, and how they read in Lightning's suite."""

import ast
import functools
from pathlib import Path

from lightning_tpu.emulator.topology import Topology
from lightning_tpu.upstream import CHECKOUT, ExportError

_TPU_MARKERS = ("tpu", "emulated")
_OUR_MARKERS = (*_TPU_MARKERS, "report", "stock", "time_limit")


@functools.cache
def files() -> dict[str, Path]:
    """Those of the packages that Lightning's suite has too, by their path in it. A pull request may have its own."""
    roots = [CHECKOUT / "tests", *sorted(CHECKOUT.glob("pull_requests/*/tests"))]
    found = [(root, file) for root in roots for file in sorted(root.glob("tests_[fp]*/**/*.py"))]
    return {file.relative_to(root).as_posix(): file for root, file in found if file.name != "__init__.py"}


def is_products(path: str) -> bool:
    """Whether a file of tests holds for the product, and not only for a pull request's variant."""
    return files()[path].is_relative_to(CHECKOUT / "tests")


def exportable_tests() -> dict[str, list[str]]:
    tests = {path: list(tests_in(source_of(path))) for path in files() if is_products(path)}
    return {path: names for path, names in tests.items() if names}


@functools.cache
def tests_in(source: str) -> dict[str, ast.FunctionDef]:
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    return {function.name: function for function in functions if function.name.startswith("test_")}


def markers_of(test: str) -> dict[str, ast.expr]:
    path, _, name = test.partition("::")
    if name not in tests_in(source_of(path)):
        raise ExportError(f"A pull request names the test {test}, which does not exist.")
    return {_marker_name(decorator): decorator for decorator in tests_in(source_of(path))[name].decorator_list}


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
    lines = source_of(path).splitlines(keepends=True)
    for function in reversed(tests_in(source_of(path)).values()):
        for decorator in reversed(function.decorator_list):
            if (name := _marker_name(decorator)) in _OUR_MARKERS:
                replacement = ["@RunIf(tpu=True, standalone=True)\n"] if name in _TPU_MARKERS else []
                lines[decorator.lineno - 1 : decorator.end_lineno] = replacement
    return f"{''.join(lines)}\nfrom {path.partition('/')[0]}.helpers.runif import RunIf\n"


def _marker_name(decorator: ast.expr) -> str:
    return ast.unparse(getattr(decorator, "func", decorator)).removeprefix("pytest.mark.")


def source_of(path: str) -> str:
    if path not in files():
        raise ExportError(f"A pull request names tests in {path}, and there is no such file.")
    return files()[path].read_text(encoding="utf-8")
