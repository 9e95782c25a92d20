"""Writes one change into the clone."""

import ast
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.groups import EDITS, GROUPS, edited_files, new_modules
from lightning_tpu.graft.members import Member
from lightning_tpu.upstream import SOURCE, ExportError, changelog, our_tests
from lightning_tpu.upstream.changes import Change, listed, pull_requests
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.merge import Merge
from lightning_tpu.upstream.shake import shake
from lightning_tpu.upstream.syntax import module_name


def holds(clone: Clone, change: Change) -> bool:
    """A change is known by the tests that it adds, since a later one may have rewritten all of its code."""
    added = [test.partition("::") for test in set(listed(change.tests)) - set(listed(change.replaces_tests))]
    return bool(added) and all(name in our_tests.tests_in(clone.read(f"tests/{file}") or "") for file, _, name in added)


class CommitWriter:
    """Stages the files of one commit after another. ``notes`` collects what could not be done.

    Args:
        clone: Where to write.
        held: The pull requests that the clone holds already.
        stock: For each member that will be edited, a version of its file in which it is Lightning's own.

    """

    def __init__(self, clone: Clone, held: list[Change], stock: Mapping[Member, str]) -> None:
        self._clone, self._held, self._stock = clone, list(held), stock
        self._licence = "".join(re.findall(r"\A(?:#.*\n)*", clone.base(f"{SOURCE}fabric/fabric.py") or ""))
        self.notes: list[str] = []

    def write(self, change: Change) -> None:
        superseded = self._held if change.is_fork else []
        self._held = [change] if change.is_fork else [*self._held, change]
        self._write_edits(change, superseded)
        self._write_tests(change, superseded)
        self._write_new_modules(change)
        if change.is_fork:
            self._offer_strategies()
        for package, lines in change.changelog.items():
            path = f"{SOURCE}{package}/CHANGELOG.md"
            self._clone.write(path, changelog.with_lines(self._clone.read(path) or "", lines, change.issues))
        parts = [*pull_requests().values(), change] if change.is_fork else [change]
        for page, text in (item for part in parts if part not in superseded for item in part.docs.items()):
            if (theirs := self._clone.read(f"docs/{page}")) is None:
                self.notes.append(f"The clone has no docs/{page}, so {change.name} leaves the docs as they are.")
            else:
                self._clone.write(f"docs/{page}", f"{theirs.rstrip()}\n\n{text.rstrip()}\n")

    def _write_edits(self, change: Change, superseded: list[Change]) -> None:
        """What the variants of the ``superseded`` pull requests have added goes."""
        variants = [(member, other.file_of(member)) for other in superseded for member in other.members]
        for path in (path for path in change.edits if path in edited_files()):
            merge = Merge(self._clone.read(SOURCE + path) or "", SOURCE + path)
            for member in (Member(path, name) for name in change.edits[path]):
                merge.amend(member.name, change.file_of(member).read_text(encoding="utf-8"), self._stock[member])
            helpers = set()
            for member, file in (variant for variant in variants if variant[0].path == path):
                helpers |= _defined(file.read_text(encoding="utf-8"))
                if member.name not in change.edits[path]:
                    merge.remove(member.name)
            merge.remove_orphans(helpers.__contains__)
            self._clone.write(SOURCE + path, merge.finish())

    def _write_tests(self, change: Change, superseded: list[Change]) -> None:
        held = {test for other in superseded for test in other.all_tests}
        for file in {test.partition("::")[0] for test in held}:
            if not our_tests.is_products(file):
                self._clone.write(f"tests/{file}", None)
        for file in dict.fromkeys([*change.tests, *change.replaces_tests, *change.removes_tests]):
            path, replaced = f"tests/{file}", change.replaces_tests.get(file, [])
            new = [name for name in change.tests.get(file, ()) if name not in replaced]
            ours = our_tests.as_upstream_writes_it(file) if new or replaced else ""
            theirs = self._clone.read(path) or self._licence + "".join(re.findall(r'(?s)\A""".*?"""\n', ours))
            if taken := [name for name in new if name in our_tests.tests_in(theirs) and f"{file}::{name}" not in held]:
                raise ExportError(f"{path} of the clone has {', '.join(taken)} already. Rename ours.")
            merge = Merge(theirs, path)
            for name in change.removes_tests.get(file, ()):
                merge.remove(name)
            merge.add_tests([*replaced, *new], ours)
            merge.remove_orphans(lambda name: True)
            text = merge.finish()
            self._write_module(path, text if re.search(r"(?m)^(def test_|class Test)", text) else None)

    def _write_new_modules(self, change: Change) -> None:
        """The fork has the product's modules whole. Otherwise each holds just what the clone uses of it."""
        ours = {SOURCE + path: self._new_module(path) for path in new_modules() if not path.endswith("/__init__.py")}
        tests = {f"tests/{path}": our_tests.source_of(path) for path in our_tests.files()}
        helpers = {path: text for path, text in tests.items() if not our_tests.tests_in(text)}
        users = [*(SOURCE + path for path in edited_files()), *(tests.keys() - helpers.keys())]
        needed = shake(
            {module_name(path): text for path, text in (ours | helpers).items()},
            [self._clone.read(path) or "" for path in users],
        )
        for path, whole in (ours | helpers).items():
            text = whole if change.is_fork and path in ours else needed.get(module_name(path))
            if _defined(self._clone.base(path) or "") <= _defined(whole):
                self._write_module(path, text and self._licence + text)
            elif text is not None:
                raise ExportError(f"The clone has a {path} that is not ours. Give our module another name.")

    def _new_module(self, path: str) -> str:
        """With the variants of the pull requests so far."""
        text = (EDITS / path).read_text(encoding="utf-8")
        for change in self._held:
            for member in (Member(path, name) for name in change.edits.get(path, ())):
                merge = Merge(text, SOURCE + path)
                merge.amend(member.name, change.file_of(member).read_text(encoding="utf-8"), text)
                text = merge.finish()
        return text

    def _write_module(self, path: str, text: str | None) -> None:
        """Also makes the packages that the module needs."""
        self._clone.write(path, text)
        for package in PurePosixPath(path).parents[:-2] if text is not None else ():
            if self._clone.read(init := f"{package}/__init__.py") is not None:
                return
            ours = EDITS / init.removeprefix(SOURCE)
            self._clone.write(init, ours.read_text(encoding="utf-8") if ours.is_file() else "")

    def _offer_strategies(self) -> None:
        """A package of strategies registers those that it imports. ruff sorts the line into its place."""
        for module, name in (item for group in GROUPS for item in group.strategies.items()):
            path = f"{SOURCE}{PurePosixPath(module).parent}/__init__.py"
            line = f"from {module_name(SOURCE + module)} import {name}  # noqa: F401\n"
            self._clone.write(path, re.sub(r"(?m)^(?=from lightning)", line, self._clone.read(path) or "", count=1))


def _defined(source: str) -> set[str | None]:
    """The names at the top level, but for the classes of Lightning's that are amended there."""
    nodes = [node for node in ast.parse(source).body if not getattr(node, "keywords", None)]
    return set(map(fingerprint.defined_name, nodes)) - {None}
