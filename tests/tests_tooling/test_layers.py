"""The graft and the export, on a toy Lightning with toy fixes, where every combination is cheap to try."""

import itertools
import json
import shutil
import sys
from pathlib import Path

import pytest

import lightning_tpu
from tests_tooling.commands import CLI, run

LIGHTNING = {
    "src/lightning/__init__.py": "from lightning import fabric, pytorch\n",
    "src/lightning/pytorch/__init__.py": "",
    "src/lightning/pytorch/trainer/trainer.py": "",
    "src/lightning/fabric/__init__.py": "from lightning.fabric import fabric, strategies\n",
    "src/lightning/fabric/accelerators/xla.py": (
        "from unittest.mock import Mock\n\nXLAAccelerator = _XLA_AVAILABLE = Mock()\n"
    ),
    "src/lightning/fabric/strategies.py": "class XLAStrategy:\n    def __init__(self):\n        pass\n",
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

HEAD = "from lightning.fabric import fabric as upstream\nfrom lightning_tpu.graft import Amend, original\n"
CLASS = "\n\nclass Fabric(upstream.Fabric, metaclass=Amend):\n"
EDITS = {
    "room/__init__.py": '"""A room."""\n',
    "room/small.py": "def _small():\n    return ['small']\n",
    "room/context.py": '''"""State."""

import threading


class _Context(threading.local):
    """A thread's state."""

    # Who runs
    who = "nobody"
    # How often
    count = 0


_context = _Context()


def _who():
    return _context.who


def _rename():
    _context.who = f"somebody {_context.count}"
''',
    "fabric.py": f"""{HEAD}from lightning.fabric.room.small import _small


def _helper():
    return _small()
{CLASS}    def run(self):
        steps = original(Fabric.run)(self)
        return self._extra() + steps

    def _extra(self):
        return _helper()
""",
    "fabric__whole.py": f"""{HEAD}from lightning.fabric.fabric import greet
{CLASS}    def run(self):
        return ["whole"]

    def stop(self):
        return greet()
""",
    "fabric__who.py": f"""{HEAD}from lightning.fabric.room.context import _who


def greet():
    words = original(upstream.greet)()
    return words + [_who()]
{CLASS}    def run(self):
        steps = original(Fabric.run)(self)
        return steps + [_who()]
""",
    "fabric__rename.py": f"""{HEAD}from lightning.fabric.room import context
{CLASS}    def run(self):
        context._rename()
        return original(Fabric.run)(self)
""",
}
FIXES = {
    "010-small": {
        "edits": {"fabric/fabric.py": ["Fabric.run", "Fabric._extra"]},
        "issues": [1],
        "part_of": "released",
        "tests": ["tests_fabric/test_small.py"],
        "changelog": {"fabric": ["Added a step", "Deprecated a step", "Fixed a step"]},
        "docs": {"source/tpu.rst": "More."},
    },
    "020-whole": {
        "edits": {"fabric/fabric__whole.py": ["Fabric.run", "Fabric.stop"]},
        "removes": {"fabric/fabric.py": ["Fabric._extra", "Fabric._old"], "tests_fabric/test_small.py": ["test_small"]},
        "loses": "every step",
        "tests": ["tests_fabric/test_small.py::test_skipped"],
    },
    "030-who": {
        "edits": {"fabric/fabric__who.py": ["greet", "Fabric.run"]},
        "issues": [1],
        "part_of": "released",
        "tests": ["tests_fabric/test_small.py::test_who"],
    },
    "500-rename": {"edits": {"fabric/fabric__rename.py": ["Fabric.run"]}, "issues": [1, 2], "fork_only": True},
}
NAMES = [name.partition("-")[2] for name in FIXES]
TESTS = """import pytest

from lightning.fabric.fabric import Fabric

FIRST = "small"


@pytest.mark.stock(
    "assert"
)
def test_small():
    assert Fabric().run()[0] == FIRST


def test_skipped():
    pytest.skip("not today")


def test_who():
    import torch_xla

    assert torch_xla
"""
PROBE = """
import json
from lightning.fabric.fabric import Fabric
from lightning.fabric.strategies import XLAStrategy
from lightning_tpu.graft.apply import statuses

XLAStrategy()
print(json.dumps([Fabric().run() + Fabric().stop(), {k: v.state for k, v in statuses.get("lightning", {}).items()}]))
"""
WITH_ALL = ["whole", "somebody 0", "hello", "somebody 0"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Toy:
    def __init__(self, folder):
        self.clone, self.ours, self.pages = folder / "clone", folder / "ours/src", folder / "pages"
        package = self.ours / "lightning_tpu"
        shutil.copytree(Path(lightning_tpu.__file__).parent, package, ignore=shutil.ignore_patterns("edits", "fixes"))
        write(package / "edits/fabric", EDITS)
        texts = {"symptom": "It fails.", "cause": "A fault.", "change": "A fix.", "changelog": {}, "tests": []}
        fixes = {f"{name}.yaml": json.dumps({"title": name, **texts, **fix}) for name, fix in FIXES.items()}
        write(package / "fixes", fixes)
        write(folder / "ours/tests", {"tests_fabric/test_small.py": TESTS})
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
        """What the toy does, each fix's state, and the warnings."""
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


def test_any_subset_can_be_upstream_and_the_rest_is_grafted_or_exported_on_top(toy):
    assert toy.probe() == (WITH_ALL, dict.fromkeys(NAMES, "on"), "")
    subsets = [subset for size in range(1, 5) for subset in itertools.combinations(NAMES, size)]
    for number, subset in enumerate(subsets):
        toy.git("checkout", "--quiet", "master")
        toy.export(*(f"--fix={name}" for name in subset), branch=f"some-{number}")
        merged = {*subset, "small"} if "whole" in subset else subset  # it leaves nothing for `small` to do
        states = {name: "already upstream" if name in merged else "on" for name in NAMES}
        assert toy.probe() == (WITH_ALL, states, ""), subset

        toy.export(branch=f"rest-{number}")
        assert toy.probe(LIGHTNING_TPU="0")[0] == WITH_ALL, subset
        assert set(toy.probe()[1].values()) == {"already upstream"}, subset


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

    toy.export("--fix=whole", branch="second")
    assert not (toy.clone / "src/lightning/fabric/room").exists()
    assert not [name for name in ("_small", "_helper", "_extra", "_old") if name in toy.read("fabric.py")]
    tests = (toy.clone / "tests/tests_fabric/test_small.py").read_text()
    assert [name for name in ("test_small", "FIRST", "test_skipped", "test_who") if name in tests] == ["test_skipped"]

    toy.export("--fix=who", branch="third")
    parts = ("# Who runs", "who =", "# How often", "count", "_rename")
    assert [part for part in parts if part in toy.read("room/context.py")] == ["# Who runs", "who ="]


def test_issue_exports_its_series_and_only_the_last_commit_closes_it(toy):
    assert "No fix closes #3. The fixes close: #1, #2." in toy.export("--issue=3", status=2)
    assert "only fork-only fixes close it" in toy.export("--issue=2", status=2)
    toy.export("--issue=1")
    assert toy.git("log", "--format=%s", "master..").split() == ["030-who", "010-small"]
    assert toy.git("log", "-1", "--format=%b").strip().endswith("Fixes #1")
    assert toy.git("log", "-1", "--format=%b", "HEAD^").strip().endswith("Part of #1")

    page = (toy.pages / "small.md").read_text()
    assert page.startswith("## Purpose\n")
    assert (
        "Part of #1\n\n- [ ] Read the guide?\n- [x] Just one thing?\n- Is the documentation current? **Yes.**" in page
    )
    assert page.endswith("## For reviewers\n\n- [ ] Is it one thing?\n")
    assert not [text for text in ("a hint", "Fixes #") if text in page]
    assert all(text in (toy.pages / "released.md").read_text() for text in ("`small.md`", "`who.md`", "Fixes #1"))

    assert "rename (fork only: not for upstream)" in toy.export("--fix=rename", branch="fork")
    page = (toy.pages / "rename.md").read_text()
    assert "not for upstream" in page
    assert "Follows up on #1\nFixes #2" in page


def test_changed_member_turns_off_only_the_fix_that_edits_it(toy):
    toy.change('["old"]', '["older"]')
    assert toy.probe() == (WITH_ALL, dict.fromkeys(NAMES, "on"), "")
    toy.change("self._old()", "self._old() * 2")
    steps, states, warning = toy.probe()
    assert steps == ["small", "stock", "end", "somebody 0", "older", "older"]
    assert [name for name in NAMES if states[name] != "on"] == ["whole"]
    assert "whole: Lightning has changed fabric/fabric.py::Fabric.stop. You may lose every step." in warning


def test_change_inside_a_merged_layer_turns_off_the_later_layers(toy):
    toy.export("--fix=small")
    toy.change('["stock"]', '["new"]')
    assert toy.probe()[1] == {**dict.fromkeys(NAMES, "skipped"), "small": "already upstream"}


def test_unrelated_module_with_the_name_of_ours_is_left_alone(toy):
    files = {"room/__init__.py": "", "room/small.py": "THEIRS = 1\n"}
    write(toy.clone / "src/lightning/fabric", files)
    toy.commit()
    assert [name for name, state in toy.probe()[1].items() if state != "on"] == ["small"]
    assert toy.run(sys.executable, "-c", "from lightning.fabric.room.small import THEIRS") == ""
    assert "room/small.py that is not ours" in toy.export("--fix=small", status=2)


def test_verify_fails_a_skipped_test_unused_code_a_patch_and_a_cpu_test_that_needs_torch_xla(toy):
    before = toy.git("show-ref"), toy.git("count-objects")
    assert "| 1/1 " in toy.run(CLI, "verify", toy.clone, "--fix=small")
    assert "rename is for the fork only" in toy.run(CLI, "verify", toy.clone, "--fix=rename", status=2)

    edit = toy.ours / "lightning_tpu/edits/fabric/fabric.py"
    lines = "        import os\n\n        os.sep = '/'\n" + "        os.getpid()\n" * 300
    edit.write_text(edit.read_text().replace("        return self._extra() + steps", f"{lines}        return steps"))
    output = toy.run(CLI, "verify", toy.clone, status=1)
    assert "small: `_extra` is unused" in output
    assert "small: src/lightning/fabric/fabric.py patches os.sep" in output
    assert "and may add 299" in output
    assert "whole: tests_fabric/test_small.py::test_skipped:\nskipped" in output
    assert "import of torch_xla halted" in output
    assert (toy.git("show-ref"), toy.git("count-objects")) == before
    assert toy.git("status", "--porcelain") == ""
