"""Decides what goes into each commit."""

import ast
import re
from collections import defaultdict
from pathlib import Path

from lightning_tpu.catalog import EDITS, Fix, all_fixes, with_needs
from lightning_tpu.graft.plan import plan
from lightning_tpu.upstream import ExportError, prose
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.merge import Merge
from lightning_tpu.upstream.syntax import Import

TESTS = Path(__file__).parents[3] / "tests"
_SOURCE = "src/lightning/"
_OUR_MARKERS = re.compile(r"^@pytest\.mark\.(?:report|stock|time_limit)\b.*\n", re.MULTILINE)
_TPU_MARKER = re.compile(r"^@pytest\.mark\.tpu\b.*", re.MULTILINE)


def export(folder: Path, names: list[str], branch: str, descriptions: Path) -> list[str]:
    """Commit the named fixes, or all, on a new branch of the clone in ``folder``. Returns the lines of a report."""
    fixes = with_needs(names) if names else list(all_fixes())
    if not TESTS.is_dir():
        raise ExportError("An export takes its tests from a checkout of lightning-tpu. Run `make upstream` in one.")
    clone = Clone(folder)
    clone.check_branch_is_free(branch)
    if descriptions.resolve().is_relative_to(clone.folder):
        raise ExportError(
            f"The descriptions would be written to {descriptions}, inside the clone. Choose another place."
        )

    statuses = plan({package: clone.folder / _SOURCE / package for package in ("fabric", "pytorch")})
    if blocked := [f"{fix.name}: {statuses[fix.name].reason}" for fix in fixes if statuses[fix.name].reason]:
        listing = "".join(f"\n  {line}" for line in blocked)
        raise ExportError(
            f"These fixes don't apply to this clone:{listing}\nCheck out a release that they support, pick another fix"
            " with FIX=name, or update the edit as docs/contributing.md describes."
        )
    report = [f"skipped {fix.name}: it is there already" for fix in fixes if statuses[fix.name].state != "on"]
    fixes = [fix for fix in fixes if statuses[fix.name].state == "on"]
    if not fixes:
        return [*report, "Nothing to export, so no branch was made."]

    for fix in fixes:
        _Commit(clone, fix).write()
    descriptions.mkdir(parents=True, exist_ok=True)
    for fix in fixes:
        (descriptions / f"{fix.name}.md").write_text(prose.description(fix), encoding="utf-8")
    clone.check_out(branch)
    report += [f"exported {fix.name}" for fix in fixes]
    return [*report, f"The branch {branch} is checked out in {folder}. The descriptions are in {descriptions}."]


class _Commit:
    def __init__(self, clone: Clone, fix: Fix) -> None:
        self._clone = clone
        self._fix = fix

    def write(self) -> None:
        fix = self._fix
        for path in dict.fromkeys([*fix.edits, *fix.removes]):
            merge = self._start(_SOURCE + path)
            for name in fix.edits.get(path, ()):
                merge.amend(name)
            for name in fix.removes.get(path, ()):
                merge.remove(name)
            self._finish(_SOURCE + path, merge)

        for path in dict.fromkeys([*fix.tests, *(test.partition("::")[0] for test in fix.replaces_tests)]):
            merge = self._start(f"tests/{path}")
            replaced = [test.partition("::")[2] for test in fix.replaces_tests if test.startswith(f"{path}::")]
            merge.add([*replaced, *(self._new_tests(path, replaced) if path in fix.tests else ())], replaced)
            merge.remove_orphans()
            self._finish(f"tests/{path}", merge)

        for package in fix.changelog:
            path = f"{_SOURCE}{package}/CHANGELOG.md"
            self._clone.write(path, prose.with_changelog_line(self._clone.read(path) or "", fix, package))
        self._clone.commit(prose.commit_message(fix))

    def _new_tests(self, path: str, replaced: list[str]) -> list[str]:
        names = [name for name in _test_names(_our_source(f"tests/{path}")) if name not in replaced]
        if taken := set(names) & set(_test_names(self._clone.read(f"tests/{path}") or "")):
            raise ExportError(f"tests/{path} of the clone has {', '.join(sorted(taken))} already. Rename ours.")
        return names

    def _start(self, path: str) -> Merge:
        ours, theirs = _our_source(path), self._clone.read(path)
        if theirs is None:
            licence = re.findall(r"\A(?:#.*\n)*", self._clone.base(f"{_SOURCE}fabric/fabric.py") or "")
            theirs = "".join([*licence, *re.findall(r'(?s)\A""".*?"""\n', ours)])
            self._make_packages(Path(path).parent)
        module = path.partition("/")[2].removesuffix(".py").replace("/", ".")
        return Merge(ours, theirs, self._clone.base(path) or "", module)

    def _make_packages(self, folder: Path) -> None:
        for package in (folder, *folder.parents):
            if len(package.parts) > 1 and not (self._clone.folder / package).exists():
                self._clone.write(f"{package.as_posix()}/__init__.py", "")

    def _finish(self, path: str, merge: Merge) -> None:
        """Writes the file, and then what it imports from modules that only we have."""
        source, imports = merge.finish()
        if source == self._clone.read(path):
            return
        self._clone.write(path, source)
        names_by_path = defaultdict(list)
        for found in imports:
            if (new_path := _new_module_path(found)) is not None:
                names_by_path[new_path].append(found.name)
        for new_path, names in names_by_path.items():
            helpers = self._start(new_path)
            helpers.add(names)
            self._finish(new_path, helpers)


def _our_file(path: str) -> Path:
    return EDITS / path.removeprefix(_SOURCE) if path.startswith(_SOURCE) else TESTS / path.removeprefix("tests/")


def _our_source(path: str) -> str:
    source = _our_file(path).read_text(encoding="utf-8")
    if path.startswith(_SOURCE):
        return source
    source = _TPU_MARKER.sub("@RunIf(tpu=True, standalone=True)", _OUR_MARKERS.sub("", source))
    return f"{source}\nfrom {path.split('/')[1]}.helpers.runif import RunIf\n"


def _new_module_path(found: Import) -> str | None:
    path = f"{'tests' if found.module.startswith('tests_') else 'src'}/{found.module.replace('.', '/')}.py"
    is_edit = any(_SOURCE + edited == path for fix in all_fixes() for edited in fix.edits)
    return path if path.startswith((_SOURCE, "tests/")) and _our_file(path).is_file() and not is_edit else None


def _test_names(source: str) -> list[str]:
    functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    return [function.name for function in functions if function.name.startswith("test_")]
