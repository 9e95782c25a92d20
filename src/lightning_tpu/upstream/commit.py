"""Writes one fix's changes into the clone."""

import ast
import functools
import importlib.util
import re
from pathlib import Path, PurePosixPath

from lightning_tpu.catalog import EDITS, Fix, all_fixes, edited_path, new_modules
from lightning_tpu.graft.copies import is_part_of
from lightning_tpu.graft.fingerprint import defined_name, known_fingerprints
from lightning_tpu.graft.plan import Status
from lightning_tpu.upstream import SOURCE, ExportError, changelog
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.merge import Merge
from lightning_tpu.upstream.our_tests import TESTS, as_upstream_writes_it, tests_in, tests_of
from lightning_tpu.upstream.shake import shake
from lightning_tpu.upstream.syntax import Import, imports_in, top_level_imports


class CommitWriter:
    """Stages the files of one commit after another. ``notes`` collects what could not be done."""

    def __init__(self, clone: Clone) -> None:
        self._clone = clone
        self._licence = "".join(re.findall(r"\A(?:#.*\n)*", clone.base(f"{SOURCE}fabric/fabric.py") or ""))
        self._sources = {source: SOURCE + edited_path(source) for fix in all_fixes() for source in fix.edits}
        tests = [f"tests/{path.relative_to(TESTS).as_posix()}" for path in TESTS.glob("tests_[fp]*/**/*.py")]
        self._test_files = [path for path in tests if PurePosixPath(path).name.startswith("test_")]
        added = {SOURCE + path for path in new_modules()} | set(tests) - set(self._test_files)
        self._new_modules = {path: _read(path) for path in sorted(added) if not path.endswith("/__init__.py")}
        # The clone's own modules that happen to have the name of one of ours
        self._namesakes = {
            path
            for path, ours in self._new_modules.items()
            if (theirs := clone.base(path)) is not None and not is_part_of(ast.parse(theirs), ast.parse(ours))
        }
        self._written: dict[str, str | None] = {}
        self.notes: list[str] = []

    def write(self, fix: Fix, status: Status) -> None:
        self._write_edits(status)
        self._offer_strategies(fix)
        self._write_tests(fix)
        self._write_new_modules()
        for package, lines in fix.changelog.items():
            path = f"{SOURCE}{package}/CHANGELOG.md"
            self._clone.write(path, changelog.with_lines(self._clone.read(path) or "", lines, fix.issues))
        for page, text in fix.docs.items():
            path = f"docs/{page.removeprefix('docs/')}"
            if (theirs := self._clone.read(path)) is None:
                self.notes.append(f"The clone has no {path}, so {fix.name} leaves the docs as they are.")
            else:
                self._clone.write(path, f"{theirs.rstrip()}\n\n{text.rstrip()}\n")

    def _write_edits(self, status: Status) -> None:
        texts: dict[str, str] = {}
        for source in dict.fromkeys(member.source for member in (*status.edits, *status.removals)):
            path = SOURCE + edited_path(source)
            theirs = texts.get(path) or self._clone.read(path) or ""
            ours = _read(SOURCE + source) if source in self._sources else ""
            merge = Merge(ours, theirs, self._stock_imports(path), _module(path))
            for member in status.edits:
                if member.source == source:
                    merge.amend(member.name)
            for member in status.removals:
                if member.source == source:
                    merge.remove(member.name)
            merge.add_helpers([item.name for fix in all_fixes() for item in fix.members if SOURCE + item.path == path])
            merge.remove_orphans(functools.partial(self._is_our_helper, path))
            texts[path] = merge.finish()
        for path, text in texts.items():
            self._clone.write(path, text)

    def _offer_strategies(self, fix: Fix) -> None:
        """A package of strategies registers those that it imports. ruff sorts the line into its place."""
        for source, name in fix.strategies.items():
            path, line = _package_file(source), f"{_import_line(source, name)}  # noqa: F401\n"
            self._clone.write(path, re.sub(r"(?m)^(?=from lightning)", line, self._clone.read(path) or "", count=1))

    def _is_our_helper(self, path: str, name: str) -> bool:
        """Whether an earlier layer has added this private name to the file, and no other file imports it."""
        if not name.startswith("_") or f"{path.removeprefix(SOURCE)}::{name}" in known_fingerprints():
            return False
        layers = [ast.parse(_read(SOURCE + source)) for source, target in self._sources.items() if target == path]
        ours = [node for layer in layers for node in layer.body if defined_name(node) == name]
        if not ours or getattr(ours[0], "keywords", None):  # a class of Lightning's that we amend
            return False
        others = (self._clone.read(other) or "" for other in {*self._sources.values(), *self._new_modules})
        imports = (found for text in others if name in text for found in imports_in(ast.parse(text)))
        return not any((found.module, found.name) == (_module(path), name) for found in imports)

    def _stock_imports(self, path: str) -> list[Import]:
        """If the clone holds some fixes already, only the installed Lightning may still have an import."""
        spec = importlib.util.find_spec("lightning")
        installed = Path(spec.origin).parent / path.removeprefix(SOURCE) if spec and spec.origin else None
        texts = [installed.read_text(encoding="utf-8")] if installed and installed.is_file() else []
        return [found for text in (*texts, self._clone.base(path) or "") for found in top_level_imports(text)]

    def _write_tests(self, fix: Fix) -> None:
        added = tests_of(fix)
        obsolete = [
            f"{path}::{name}" for path, names in fix.removes.items() if path.startswith("tests_") for name in names
        ]

        def names(tests: list[str], file: str) -> list[str]:
            return [test.partition("::")[2] for test in tests if test.startswith(f"{file}::")]

        for file in dict.fromkeys(test.partition("::")[0] for test in (*added, *fix.replaces_tests, *obsolete)):
            path, new, replaced = f"tests/{file}", names(added, file), names(fix.replaces_tests, file)
            ours = as_upstream_writes_it(file) if new or replaced else ""
            theirs = self._clone.read(path) or self._licence + "".join(re.findall(r'(?s)\A""".*?"""\n', ours))
            if taken := (set(new) - set(replaced)) & tests_in(theirs).keys():
                raise ExportError(f"{path} of the clone has {', '.join(sorted(taken))} already. Rename ours.")
            merge = Merge(ours, theirs, top_level_imports(self._clone.base(path) or ""), _module(path))
            for name in names(obsolete, file):
                merge.remove(name)
            merge.add([*replaced, *new], replaced)
            merge.add_helpers()
            merge.remove_orphans(lambda name: True)
            text = merge.finish()
            self._write_module(path, text if re.search(r"(?m)^(def test_|class Test)", text) else None)

    def _write_new_modules(self) -> None:
        """Each holds just what the clone now uses of it, so it may also shrink or go."""
        users = [self._clone.read(path) or "" for path in (*set(self._sources.values()), *self._test_files)]
        for source, name in (item for fix in all_fixes() for item in fix.strategies.items()):
            if (line := _import_line(source, name)) in (self._clone.read(_package_file(source)) or ""):
                users.append(f"{line}\n{name}")
        needed = shake({_module(path): source for path, source in self._new_modules.items()}, users)
        for path in self._new_modules:
            text = self._licence + needed[_module(path)] if _module(path) in needed else None
            if path in self._namesakes:
                if text is not None:
                    raise ExportError(f"The clone has a {path} that is not ours. Give our module another name.")
            elif path not in self._written or text != self._written[path]:
                self._written[path] = text
                self._write_module(path, text)

    def _write_module(self, path: str, text: str | None) -> None:
        """Also makes the packages that the module needs, and deletes those that it leaves empty."""
        if text is None and self._clone.read(path) is None:
            return
        self._clone.write(path, text)
        for package in PurePosixPath(path).parents[:-2]:
            init = f"{package}/__init__.py"
            ours = _read(init) if _our_file(init).is_file() else None
            if text is not None and self._clone.read(init) is None:
                self._clone.write(init, ours or "")
            elif text is None and ours is not None and self._clone.files_in(str(package)) == [init]:
                self._clone.write(init, None)
            else:
                return


def _module(path: str) -> str:
    return path.partition("/")[2].removesuffix(".py").replace("/", ".")


def _import_line(source: str, name: str) -> str:
    return f"from {_module(SOURCE + source)} import {name}"


def _package_file(source: str) -> str:
    return f"{SOURCE}{PurePosixPath(source).parent}/__init__.py"


def _our_file(path: str) -> Path:
    return EDITS / path.removeprefix(SOURCE) if path.startswith(SOURCE) else TESTS / path.removeprefix("tests/")


def _read(path: str) -> str:
    return _our_file(path).read_text(encoding="utf-8")
