import ast
import re
import shutil
import sys
from pathlib import Path

import libcst as cst
import pytest

import lightning
from lightning_tpu.graft.groups import EDITS
from lightning_tpu.graft.plan import plan
from lightning_tpu.upstream import ExportError, our_tests
from lightning_tpu.upstream.changelog import HEADINGS
from lightning_tpu.upstream.changes import FOLDER, fork, pull_requests, with_earlier
from lightning_tpu.upstream.export import export
from lightning_tpu.upstream.inline import edited_function
from lightning_tpu.upstream.review import unused_names
from lightning_tpu.upstream.syntax import code_of
from support.commands import CLI, ROOT, run

RUN_IF = "import pytest\n\n\ndef RunIf(**needs):\n    return pytest.mark.skipif(False, reason='', **needs)\n"
REPORTS = {19035: 100, 18131: 150, 11417: 400}
OLD_TESTS = "def test_other():\n    assert [ 1 ]\n\n\nHELPER = 'old'\n\n\ndef test_teardown():\n    assert HELPER\n"


def git(clone, *arguments):
    return run("git", "-C", clone, *arguments)


@pytest.fixture
def clone(tmp_path):
    """A repository laid out like Lightning's, made from the installed package."""
    folder = tmp_path / "clone"
    shutil.copytree(Path(lightning.__file__).parent, folder / "src/lightning", ignore=shutil.ignore_patterns("*.pyc"))
    files = {"tests_fabric/plugins/precision/test_xla.py": OLD_TESTS}
    files |= {f"{package}/helpers/runif.py": RUN_IF for package in ("tests_fabric", "tests_pytorch")}
    for name, text in files.items():
        (folder / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "tests" / name).write_text(text)
    for package in (folder / "tests").rglob("*/"):
        if package.is_dir():
            (package / "__init__.py").touch()
    (folder / ".gitignore").write_text("__pycache__/\n")
    (folder / "ruff.toml").write_text('line-length = 120\nlint.select = ["E", "F"]\n')
    git(folder, "init", "--quiet", "--initial-branch=master")
    git(folder, "config", "user.name", "test")
    git(folder, "config", "user.email", "test@example.invalid")
    commit(folder)
    return folder


def commit(clone):
    git(clone, "add", ".")
    git(clone, "commit", "-qm", "Change")


def test_pull_requests_are_documented_and_have_a_regression_test():
    changelog, listing = ((ROOT / name).read_text() for name in ("CHANGELOG.md", "pull_requests/README.md"))
    assert [name for name in pull_requests() if f"`{name}`" not in listing] == []
    assert [number for number in fork().issues if f"issues/{number})" not in changelog] == []
    for change in (*pull_requests().values(), fork()):
        assert set(change.issues) <= set(fork().issues), change.name
        assert all(line.split()[0] in HEADINGS for lines in change.changelog.values() for line in lines), change.name
        markers = {test: our_tests.markers_of(test) for test in change.all_tests}
        assert any(
            "stock" in its or not our_tests.is_products(test.partition("::")[0]) for test, its in markers.items()
        )


def test_each_variant_is_used_and_pull_requests_that_share_a_member_are_in_order():
    used, editors = set(), {}
    for change in pull_requests().values():
        for member in change.members:
            used.add(change.file_of(member))
            assert editors.setdefault(member, change) in with_earlier([change.name]), member
            editors[member] = change
    assert {file for file in used if not file.is_relative_to(EDITS)} == set(FOLDER.glob("*/src/**/*.py"))


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.time_limit(600)
def test_the_fork_exports_and_the_reports_pass_on_the_exported_tree(clone, tmp_path):
    export(clone, [], "reports", tmp_path / "descriptions", REPORTS)  # which the fork must take the place of
    run(CLI, "upstream", clone, "--descriptions", tmp_path / "descriptions")
    assert git(clone, "branch", "--show-current").strip() == "tpu-fixes"
    assert git(clone, "status", "--porcelain") == ""
    assert git(clone, "log", "--reverse", "--format=%s", "reports..").splitlines() == [fork().title]
    statuses = plan({package: clone / "src/lightning" / package for package in ("fabric", "pytorch")})
    assert {str(status) for status in statuses.values()} == {"already upstream"}

    added = [line for line in git(clone, "diff", "master").splitlines() if line.startswith("+")]
    assert not [
        line for line in added if re.search(r"lightning_tpu|\bupstream\.|\boriginal\(|Amend|mark\.(tpu|stock)", line)
    ]
    changed = [name for name in git(clone, "diff", "--name-only", "master").split() if name.endswith(".py")]
    run(sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F", *changed, cwd=clone)
    _assert_no_unused_helper(clone)
    old_file = (clone / "tests/tests_fabric/plugins/precision/test_xla.py").read_text()
    assert "assert [ 1 ]" in old_file
    assert "'old'" not in old_file
    description = (tmp_path / "descriptions/fork.md").read_text()
    assert all(part in description for part in ("## Symptom", "## Cause", "(emulated)", "Fixes #19035"))
    assert "issues/19035" in (clone / "src/lightning/pytorch/CHANGELOG.md").read_text()

    tests = "test_logs_exist_when_rank_one or test_logger_that_cannot_be_pickled or test_writer_with_one_file_name"
    pytest_command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-k", tests, clone / "tests"]
    output = run(CLI, "emulate", "v3-8", "--", *pytest_command, LIGHTNING_TPU="0", PYTHONPATH=str(clone / "src"))
    assert "3 passed" in output


def _assert_no_unused_helper(clone):
    assert unused_names(clone) <= _unused_in_stock(clone)
    sources = [path.read_text() for path in (clone / "src").rglob("*.py")]
    for name in git(clone, "diff", "--name-only", "--diff-filter=A", "master", "--", "src").split():
        for node in ast.parse((clone / name).read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                assert sum(len(re.findall(rf"\b{node.name}\b", text)) for text in sources if node.name in text) > 1


def _unused_in_stock(clone):
    git(clone, "checkout", "--quiet", "master")
    names = unused_names(clone)
    git(clone, "checkout", "--quiet", "-")
    return names


@pytest.mark.emulated
@pytest.mark.time_limit(600)
def test_the_three_reports_export_small_and_pass_their_tests_alone(clone):
    issues = (f"--issue={number}" for number in REPORTS)
    output = run(CLI, "verify", clone, "--topology=2x2", *issues, timeout=580, LIGHTNING_TPU_STRICT_GRAPHS="0")
    for number, limit in REPORTS.items():
        (size,) = re.findall(rf"^\| #{number} +\| +\| (\d+) .*\| passed +\|$", output, re.MULTILINE)
        assert int(size) <= limit


def test_one_pull_request_brings_what_it_needs_and_is_skipped_the_second_time(clone, tmp_path):
    export(clone, ["named-barriers"], "first", tmp_path / "descriptions")
    titles = [change.title for change in with_earlier(["named-barriers"])]
    assert git(clone, "log", "--reverse", "--format=%s", "master..").splitlines() == titles
    assert 1 < len(titles) < len(pull_requests())
    _assert_no_unused_helper(clone)

    report = export(clone, ["broadcast", "collectives"], "second", tmp_path / "descriptions")
    assert {"skipped broadcast: it is there already", "exported collectives"} <= set(report)
    assert len(git(clone, "log", "--oneline", "first..").splitlines()) == 1
    assert "no branch was made" in export(clone, ["collectives"], "third", tmp_path / "descriptions")[-1]


def _change_a_method(clone):
    file = clone / "src/lightning/pytorch/strategies/xla.py"
    file.write_text(file.read_text().replace("self.local_rank == 0", "not self.local_rank"))
    commit(clone)


@pytest.mark.parametrize(
    ("spoil", "fixes", "message"),
    [
        (lambda clone: (clone / "notes.txt").touch(), [], r"uncommitted changes(.|\n)*notes.txt"),
        (lambda clone: git(clone, "branch", "tpu-fixes"), [], "The branch tpu-fixes exists already"),
        (lambda clone: (clone / "src/lightning/fabric/fabric.py").unlink(), [], "is not a clone of Lightning"),
        (_change_a_method, [], "Lightning has changed pytorch/strategies/xla.py::XLAStrategy.remove_checkpoint"),
        (lambda clone: None, ["typo"], "No pull request is named typo. They are: atomic-checkpoints"),
        (lambda clone: git(clone, "config", "user.name", ""), ["device-stats"], "commit-tree.*failed"),
    ],
    ids=["dirty", "branch", "not lightning", "changed method", "unknown fix", "no git identity"],
)
def test_bad_input_leaves_the_clone_as_it_was(spoil, fixes, message, clone, tmp_path):
    def state():
        return git(clone, "status", "--porcelain", "--branch"), git(clone, "show-ref")

    spoil(clone)
    before = state()
    with pytest.raises(ValueError, match=message):
        export(clone, fixes, "tpu-fixes", tmp_path / "descriptions")
    assert state() == before


THEIRS = cst.parse_statement("def f(self, x):\n    if x:\n        return 1\n    return 2\n")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = original(A.f)(self, x)\n    return y", "can return early"),
        ("return original(A.f)(self, x + 1)", "exactly its own parameters: self, x"),
        ("return 1 + original(A.f)(self, x)", "must be a statement"),
    ],
)
def test_a_call_that_cannot_be_inlined_is_refused(body, message):
    with pytest.raises(ExportError, match=message):
        edited_function(cst.parse_statement(f"def f(self, x):\n    {body}\n"), THEIRS)


def test_inlining_keeps_their_lines_and_our_comments():
    ours = cst.parse_statement(
        "def f(self, x):\n    with lock:\n        # why\n        return original(A.f)(self, x)\n"
    )
    expected = "def f(self, x):\n    with lock:\n        # why\n        if x:\n            return 1\n        return 2\n"
    assert code_of(edited_function(ours, THEIRS)) == expected
