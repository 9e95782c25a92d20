"""Checks each pull request as upstream would: alone, in a scratch copy of a clone."""

import importlib
import importlib.util
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from lightning_tpu import EMULATE_VARIABLE
from lightning_tpu.backend import TORCHTPU, installed_backend
from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings, offline_variables
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.table import print_table
from lightning_tpu.upstream import ExportError, review
from lightning_tpu.upstream.changes import Change, for_issue, pull_requests, with_earlier
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.export import commit_changes
from lightning_tpu.upstream.forking_plugin import run_tests
from lightning_tpu.upstream.our_tests import topology_of

# In source lines added
COMMIT_LIMIT = 299
REPORT_LIMITS = {19035: (100, 100), 18131: (150, 150), 11417: (400, 250)}  # for the whole series, and for one commit
_EXTRAS = ("omegaconf", "hydra", "rich", "tensorboardX", "matplotlib", "pytest_timeout")


class _Result(NamedTuple):
    name: str
    problems: list[str]
    sizes: dict[str, int] = {}  # of the pull request and of those before it
    cpu_tests: str = ""
    tpu_tests: str = ""


def verify(
    folder: Path, names: list[str], issues: list[int], topology: Topology | None = None, with_tests: bool = True
) -> int:
    """Print the problems and a table. Returns 1 if there is a problem."""
    changes = _selected(names, issues)
    if with_tests:
        changes = _of_this_backend(changes, is_named=bool(names))
    original = Clone(folder)
    if with_tests and (missing := [name for name in _EXTRAS if importlib.util.find_spec(name) is None]):
        print(f"Note: Lightning's CI also has {', '.join(missing)}. `make verify-upstream` installs them.")
    if with_tests:
        _prepare_for_tests(preload=len(changes) > 1)

    with tempfile.TemporaryDirectory() as temporary:
        scratch = _Scratch(original, Path(temporary).resolve() / "clone")
        results = []
        for change in changes:
            results.append(scratch.check(change, topology, with_tests))
            _announce(results[-1], with_tests)
        closed = {
            number
            for change in changes
            for number in REPORT_LIMITS.keys() & change.issues
            if for_issue(number)[-1] == change
        }
        reports = sorted({*issues, *closed}, reverse=True)
        series = [scratch.check_series(number, results) for number in reports]

    for result in series:
        _announce(result, with_tests)
    print()
    rows = [
        (result.name, str(result.sizes.get(result.name, "")), str(sum(result.sizes.values()) or ""))
        + (result.cpu_tests, result.tpu_tests, _verdict(result, with_tests))
        for result in results + series
    ]
    print_table(("Pull request", "Source lines", "With earlier", "CPU tests", "TPU tests (emulated)", "Result"), rows)
    return int(any(result.problems for result in results + series))


def _prepare_for_tests(preload: bool) -> None:
    """Importing these libraries takes longer than most pull requests' tests, which run in forks of this process."""
    if EMULATE_VARIABLE in os.environ:
        raise ExportError("This emulates a host for each test by itself. Run it without `lightning-tpu emulate`.")
    os.environ.update(offline_variables(), LIGHTNING_TPU="0", OMP_NUM_THREADS="1")
    if installed_backend() == TORCHTPU:  # which looks for chips when PyTorch is imported
        os.environ.update(Settings(Topology.parse("2x1")).variables())
        emulate_here()
    for name in ("torch._dynamo", "torchmetrics", "torch_xla") if preload else ():
        if importlib.util.find_spec(name) is not None:
            importlib.import_module(name)


def _selected(names: list[str], issues: list[int]) -> list[Change]:
    series = [change for number in issues for change in for_issue(number)]
    wanted = [change for change in with_earlier(names) if change.name in names] + series
    return [change for change in pull_requests().values() if change in wanted or not wanted]


def _of_this_backend(changes: list[Change], is_named: bool) -> list[Change]:
    """The two runtimes can't share an environment."""
    others = [change for change in changes if change.backend != installed_backend()]
    if others:
        advice = (
            f"`make verify-upstream BACKEND={others[0].backend}` checks {', '.join(change.name for change in others)}."
        )
        if is_named:
            raise ExportError(f"This environment has the other runtime. {advice}")
        print(f"Note: {advice}")
    return [change for change in changes if change not in others]


def _announce(result: _Result, with_tests: bool) -> None:
    print(f"{result.name}: {_verdict(result, with_tests)}", flush=True)
    for problem in result.problems:
        print(f"Problem: {result.name}: {problem}", flush=True)


def _verdict(result: _Result, with_tests: bool) -> str:
    if result.problems:
        return "FAILED"
    if not result.sizes or not (result.name in result.sizes or result.name.startswith("#")):
        return "already upstream"
    return "passed" if with_tests else "passed, tests not run"


class _Scratch:
    def __init__(self, original: Clone, folder: Path) -> None:
        self._folder = folder
        self._base = original.git("rev-parse", "HEAD").strip()
        identity = ["--config=user.name=verify", "--config=user.email=verify@example.invalid"]
        original.git("clone", "--quiet", "--no-hardlinks", *identity, ".", str(folder))
        (folder / ".git/info").mkdir(exist_ok=True)
        (folder / ".git/info/exclude").write_text("__pycache__/\n")
        self._git = Clone(folder).git

    def check(self, change: Change, topology: Topology | None, with_tests: bool) -> _Result:
        try:
            clone = self._fresh()
            sizes, notes = commit_changes(clone, with_earlier([change.name]))
            if change.name not in sizes:
                return _Result(change.name, [])
            clone.check_out(f"verify/{change.name}")
            problems = notes if (self._folder / "docs").is_dir() else []
            if sizes[change.name] > COMMIT_LIMIT:
                problems.append(f"It adds {sizes[change.name]} source lines, and may add {COMMIT_LIMIT}. Split it.")
            problems += self._review()
        except ExportError as error:
            return _Result(change.name, [str(error)])
        if not with_tests:
            return _Result(change.name, problems, sizes)
        failures, counts = self._test(change, topology)
        return _Result(change.name, problems + failures, sizes, *counts)

    def check_series(self, issue: int, results: list[_Result]) -> _Result:
        changes = for_issue(issue)
        names = [change.name for change in changes]
        try:
            sizes = next((result.sizes for result in results if list(result.sizes) == names), None)
            sizes = sizes or commit_changes(self._fresh(), changes).sizes
        except ExportError as error:
            return _Result(f"#{issue}", [str(error)])
        problems = [f"{result.name} has failed." for result in results if result.name in names and result.problems]
        if issue in REPORT_LIMITS:
            in_all, each = REPORT_LIMITS[issue]
            if sum(sizes.values()) > in_all or max(sizes.values(), default=0) > each:
                problems.append(f"Its commits add {sizes} source lines. They may add {in_all}, and none over {each}.")
        return _Result(f"#{issue}", problems, sizes)

    def _fresh(self) -> Clone:
        self._git("checkout", "--quiet", "--force", "--detach", self._base)
        self._git("clean", "--quiet", "-fd")
        return Clone(self._folder)

    def _review(self) -> list[str]:
        """What is wrong after the last commit, and was not before."""
        head = self._git("rev-parse", "HEAD").strip()
        changed = self._git("diff", "--name-only", "--no-renames", "HEAD^", "HEAD").splitlines()
        self._git("checkout", "--quiet", "HEAD^")
        before = review.findings(self._folder, changed)
        self._git("checkout", "--quiet", head)
        return list(review.findings(self._folder, changed) - before)

    def _test(self, change: Change, topology: Topology | None) -> tuple[list[str], list[str]]:
        """Returns the failures, and how many of the CPU and of the TPU tests have passed."""
        tests = change.all_tests
        if not tests:
            return ["It has no test."], []
        machines = {test: topology_of(test) and (topology or topology_of(test)) for test in tests}
        variables = dict.fromkeys(("PL_RUN_TPU_TESTS", "PL_RUN_STANDALONE_TESTS"), "0")  # they would deselect tests
        try:
            outcomes = run_tests(self._folder, tests, self._folder / "tests", variables, machines)
        except ExportError as error:
            return [str(error)], []
        functions = {name: name.partition("[")[0] for name in outcomes}
        failures = [f"{test} was not collected." for test in tests if test not in functions.values()]
        failures += [f"{name}:\n{problem}" for name, problem in outcomes.items() if problem]
        counts = []
        for on_tpu in (False, True):
            passes = [outcomes[name] is None for name, test in functions.items() if bool(machines[test]) == on_tpu]
            counts.append(f"{sum(passes)}/{len(passes)}" if passes else "none")
        return failures, counts
