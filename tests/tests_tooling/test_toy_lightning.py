"""The graft and the export, on a toy Lightning with toy pull requests, where every combination is cheap to try."""

import itertools
import json
import shutil
import sys
from pathlib import Path

import pytest

import lightning_tpu
from support.commands import CLI, run

LIGHTNING = {
    "src/lightning/__init__.py": "from lightning import fabric, pytorch\n",
    "src/lightning/pytorch/__init__.py": "",
    "src/lightning/pytorch/trainer/trainer.py": "",
    "src/lightning/fabric/__init__.py": "from lightning.fabric import fabric\n",
    "src/lightning/fabric/accelerators/xla.py": (
        "from unittest.mock import Mock\n\nXLAAccelerator = _XLA_AVAILABLE = Mock()\n"
    ),
    "src/lightning/fabric/fabric.py": """# A licence
def greet():
    return ["hello"]


class Fabric:
    def run(self):
        steps = ["stock"]
        return steps + ["end"]

    def stop(self):
        return self._old()

    def _old(self):
        return ["old"]
""",
    "src/lightning/fabric/CHANGELOG.md": "## [unreleased]\n\n### Added\n\n-\n\n### Fixed\n\n- Old\n\n---\n\n## [1]\n",
    "docs/source/tpu.rst": "TPU\n",
    "tests/tests_fabric/__init__.py": "",
    ".github/PULL_REQUEST_TEMPLATE.md": (
        "## Purpose\n<!-- a hint -->\nFixes #(number)\n\n- [ ] Read the guide?\n- [ ] Just one thing?\n"
        "- Is the documentation current?\n\n## For reviewers\n\n- [ ] Is it one thing?\n"
    ),
    ".gitignore": "__pycache__/\n",
}

HEAD = "from lightning.fabric import fabric as upstream\nfrom lightning_tpu.graft import Amend, original, removed\n"
CLASS = "\n\nclass Fabric(upstream.Fabric, metaclass=Amend):\n"
EDITS = {
    "room/__init__.py": '"""A room."""\n',
    "room/small.py": "def _small():\n    return ['small']\n",
    "room/who.py": '''"""Who runs."""


def _who():
    return _name()


def _name():
    return "somebody"


# Only the fork uses it
def _count():
    return 0
''',
    "fabric.py": f"""{HEAD}from lightning.fabric.room.who import _count, _who


def greet():
    words = original(upstream.greet)()
    return words + [_who()]
{CLASS}    def run(self):
        steps = original(Fabric.run)(self)
        return [_count(), *steps]

    def stop(self):
        return greet()

    _old = removed
""",
}
GROUPS = 'GROUPS = (Group("toy", loses="every step", files=("fabric/fabric.py",)),)\n'
TEXTS = {"symptom": "It fails.", "cause": "A fault.", "change": "A fix.", "changelog": {}}
PULL_REQUESTS = {
    "small": {
        "edits": {"fabric/fabric.py": ["Fabric.run", "Fabric._extra"]},
        "issues": [1],
        "tests": {"tests_fabric/test_small.py": ["test_small"]},
        "changelog": {"fabric": ["Added a step", "Deprecated a step", "Fixed a step"]},
        "docs": {"source/tpu.rst": "More."},
    },
    "stop": {
        "edits": {"fabric/fabric.py": ["Fabric.stop", "Fabric._old"]},
        "tests": {"tests_fabric/test_toy.py": ["test_skipped"]},
    },
    "who": {
        "edits": {"fabric/fabric.py": ["greet"], "fabric/room/who.py": ["_who"]},
        "issues": [1],
        "tests": {"tests_fabric/test_toy.py": ["test_who"]},
    },
}
VARIANTS = {
    "small/src/lightning/fabric/fabric.py": f"""{HEAD}from lightning.fabric.room.small import _small


def _helper():
    return _small()
{CLASS}    def run(self):
        steps = original(Fabric.run)(self)
        return self._extra() + steps

    def _extra(self):
        return _helper()
""",
    "small/tests/tests_fabric/test_small.py": """import pytest

from lightning.fabric.fabric import Fabric

FIRST = "small"


@pytest.mark.stock(
    "not small"
)
def test_small():
    assert Fabric().run()[0] == FIRST
""",
    "who/src/lightning/fabric/room/who.py": "def _who():\n    return 'nobody'\n",
}
TESTS = """import pytest


def test_skipped():
    pytest.skip("not today")


def test_who():
    import torch_xla

    assert torch_xla


def test_fork():
    assert pytest
"""
PROBE = """
import json
from lightning.fabric.fabric import Fabric
from lightning_tpu.graft.apply import describe_off, statuses

print(*describe_off(statuses["lightning"]) if statuses else ())
states = [status.state for status in statuses.get("lightning", {}).values()]
print(json.dumps([Fabric().run() + Fabric().stop(), states]))
"""
WITH_ALL = [0, "stock", "end", "hello", "somebody"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Toy:
    def __init__(self, folder):
        self.clone, self.ours, self.pages = folder / "clone", folder / "ours/src", folder / "pages"
        package = self.ours / "lightning_tpu"
        shutil.copytree(Path(lightning_tpu.__file__).parent, package, ignore=shutil.ignore_patterns("edits"))
        write(package / "edits/fabric", EDITS)
        with (package / "graft/groups.py").open("a") as file:
            file.write(GROUPS)
        files = {f"{name}/pull_request.yaml": {"title": name, **its} for name, its in PULL_REQUESTS.items()}
        files["fork.yaml"] = {"title": "all", "issues": [1, 2]}
        write(folder / "ours/pull_requests", {path: json.dumps(TEXTS | its) for path, its in files.items()} | VARIANTS)
        write(folder / "ours/tests", {"tests_fabric/test_toy.py": TESTS})
        write(self.clone, LIGHTNING)
        self.git("init", "--quiet", "--initial-branch=master")
        self.git("config", "user.name", "test")
        self.git("config", "user.email", "test@example.invalid")
        self.commit()
        (package / "graft/fingerprints.json").write_text("{}")
        self.run(sys.executable, "-m", "lightning_tpu.graft.record", self.clone / "src/lightning")

    def git(self, *arguments):
        return run("git", "-C", self.clone, *arguments)

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-qm", "Change")

    def run(self, *command, **options):
        # Bytecode could outlive a file that changes within a second
        return run(*command, PYTHONPATH=f"{self.ours}:{self.clone}/src", PYTHONDONTWRITEBYTECODE="1", **options)

    def export(self, *options, branch="tpu-fixes", status=0):
        return self.run(
            CLI, "upstream", self.clone, "--descriptions", self.pages, "--branch", branch, *options, status=status
        )

    def probe(self, **variables):
        """What the toy does, the group's state, and what the user is told of it."""
        *warnings, last = self.run(sys.executable, "-uc", PROBE, **variables).splitlines()
        return *json.loads(last), "\n".join(warnings)

    def read(self, path):
        return (self.clone / "src/lightning/fabric" / path).read_text()

    def change(self, old, new):
        assert old in self.read("fabric.py")
        write(self.clone, {"src/lightning/fabric/fabric.py": self.read("fabric.py").replace(old, new)})


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def test_the_fork_is_the_same_on_top_of_any_pull_requests(toy):
    assert toy.probe() == (WITH_ALL, ["on"], "")
    for number, subset in enumerate(its for size in range(4) for its in itertools.combinations(PULL_REQUESTS, size)):
        toy.git("checkout", "--quiet", "master")
        if subset:
            toy.export(*(f"--fix={name}" for name in subset), branch=f"some-{number}")
        toy.export(branch=f"fork-{number}")
        assert toy.probe(LIGHTNING_TPU="0")[0] == WITH_ALL, subset
        assert toy.probe() == (WITH_ALL, ["already upstream"], ""), subset
        assert toy.git("diff", "fork-0", "--", "src/*.py", "docs") == "", subset
    assert "no branch was made" in toy.export("--fix=small", branch="again")


def test_commit_takes_what_it_uses_and_removes_what_it_orphans(toy):
    report = toy.export("--fix=small", branch="first")
    added = toy.git("diff", "--numstat", "master", "--", "src/*.py").splitlines()
    assert f"{sum(int(line.split()[0]) for line in added)}  small" in report
    assert toy.read("room/__init__.py") == '"""A room."""\n'
    assert toy.read("room/small.py").startswith("# A licence\n")
    assert toy.probe(LIGHTNING_TPU="0")[0] == ["small", "stock", "end", "old"]
    assert (toy.clone / "docs/source/tpu.rst").read_text() == "TPU\n\nMore.\n"
    link = "([#1](https://github.com/Lightning-AI/pytorch-lightning/issues/1))"
    assert toy.read("CHANGELOG.md") == (
        f"## [unreleased]\n\n### Added\n\n- Added a step {link}\n\n### Deprecated\n\n- Deprecated a step {link}\n\n"
        f"### Fixed\n\n- Old\n\n- Fixed a step {link}\n\n---\n\n## [1]\n"
    )

    toy.export("--fix=who", branch="second")
    parts = ("nobody", "_name", "# Only the fork", "_count")
    assert [part for part in parts if part in toy.read("room/who.py")] == ["nobody"]
    tests = (toy.clone / "tests/tests_fabric/test_toy.py").read_text()
    assert [name for name in ("test_skipped", "test_who", "pytest") if name in tests] == ["test_who"]

    toy.export(branch="third")
    assert not [name for name in ("_small", "_helper", "_extra", "_old") if name in toy.read("fabric.py")]
    assert not (toy.clone / "tests/tests_fabric/test_small.py").exists()


def test_issue_exports_its_series_and_only_the_last_commit_closes_it(toy):
    assert "No pull request closes #3. They close: #1." in toy.export("--issue=3", status=2)
    assert "only the whole fork closes it" in toy.export("--issue=2", status=2)
    toy.export("--issue=1")
    assert toy.git("log", "--format=%s", "master..").split() == ["who", "small"]
    assert toy.git("log", "-1", "--format=%b").strip().endswith("Fixes #1")
    assert toy.git("log", "-1", "--format=%b", "HEAD^").strip().endswith("Part of #1")

    page = (toy.pages / "small.md").read_text()
    assert page.startswith("## Purpose\n")
    assert (
        "Part of #1\n\n- [ ] Read the guide?\n- [x] Just one thing?\n- Is the documentation current? **Yes.**" in page
    )
    assert page.endswith("## For reviewers\n\n- [ ] Is it one thing?\n")
    assert not [text for text in ("a hint", "Fixes #") if text in page]
    assert "Fixes #1" in (toy.pages / "who.md").read_text()

    toy.export(branch="fork")
    page = (toy.pages / "fork.md").read_text()
    assert "not for upstream" in page
    assert "Fixes #1\nFixes #2" in page


def test_changed_member_turns_its_group_off_whole(toy):
    toy.change("self._old()", "self._old() * 2")
    steps, states, warning = toy.probe()
    assert (steps, states) == (["stock", "end", "old", "old"], ["off"])
    assert "toy: Lightning has changed fabric/fabric.py::Fabric.stop. You may lose every step." in warning


def test_change_inside_a_merged_pull_request_is_never_overwritten(toy):
    toy.export("--fix=small")
    toy.change('["stock"]', '["new"]')
    toy.commit()
    assert "Lightning has changed fabric/fabric.py::Fabric.run," in toy.export(branch="fork", status=2)
    assert "exported who" in toy.export("--fix=who", branch="other")


def test_unrelated_module_with_the_name_of_ours_is_left_alone(toy):
    files = {"room/__init__.py": "", "room/small.py": "THEIRS = 1\n"}
    write(toy.clone / "src/lightning/fabric", files)
    toy.commit()
    assert "Lightning has a fabric/room/small.py of its own" in toy.probe()[2]
    assert toy.run(sys.executable, "-c", "from lightning.fabric.room.small import THEIRS") == ""
    assert "room/small.py that is not ours" in toy.export("--fix=small", status=2)


def test_verify_fails_a_skipped_test_unused_code_a_patch_and_a_cpu_test_that_needs_torch_xla(toy):
    before = toy.git("show-ref"), toy.git("count-objects")
    assert "| 1/1 " in toy.run(CLI, "verify", toy.clone, "--fix=small")
    assert "part of the whole fork" in toy.run(CLI, "verify", toy.clone, "--fix=fork", status=2)

    edit = toy.ours.parent / "pull_requests/small/src/lightning/fabric/fabric.py"
    lines = "        import os\n\n        os.sep = '/'\n" + "        os.getpid()\n" * 300
    edit.write_text(edit.read_text().replace("        return self._extra() + steps", f"{lines}        return steps"))
    output = toy.run(CLI, "verify", toy.clone, status=1)
    assert "small: `_extra` is unused" in output
    assert "small: src/lightning/fabric/fabric.py patches os.sep" in output
    assert "and may add 299" in output
    assert "stop: tests_fabric/test_toy.py::test_skipped:\nskipped" in output
    assert "import of torch_xla halted" in output
    assert (toy.git("show-ref"), toy.git("count-objects")) == before
    assert toy.git("status", "--porcelain") == ""
