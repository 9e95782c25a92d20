"""The list of fixes, read from the files in ``fixes/``."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from lightning_tpu.backend import XLA

EDITS = Path(__file__).parent / "edits"
FIXES = Path(__file__).parent / "fixes"


class Member(NamedTuple):
    """A function, attribute or docstring, named ``Class.name`` or ``name``, as our file ``source`` edits it."""

    source: str
    name: str

    @property
    def path(self) -> str:
        return edited_path(self.source)

    @property
    def package(self) -> str:
        return self.source.partition("/")[0]

    @property
    def is_docstring(self) -> bool:
        return self.name.endswith(".__doc__")

    def __str__(self) -> str:
        """The same for every layer of one member."""
        return f"{self.path}::{self.name}"


@functools.cache
def edited_path(source: str) -> str:
    """Upstream's file that ours edits: ``xla.py`` for both ``xla.py`` and ``xla__topic.py``."""
    return re.sub(r"(?<=[a-z0-9])__\w+\.py$", ".py", source)


@dataclass(frozen=True)
class Fix:
    """One commit's worth of edits. ``docs/contributing.md`` describes the fields."""

    name: str
    title: str
    symptom: str
    cause: str
    change: str
    changelog: dict[str, list[str]]
    edits: dict[str, list[str]]
    tests: list[str]
    fork_only: bool = False
    backend: str = XLA
    part_of: str = ""
    loses: str = ""
    behaviour: list[str] = field(default_factory=list)
    issues: list[int] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    docs: dict[str, str] = field(default_factory=dict)
    removes: dict[str, list[str]] = field(default_factory=dict)
    replaces_tests: list[str] = field(default_factory=list)
    strategies: dict[str, str] = field(default_factory=dict)

    @property
    def released_name(self) -> str:
        return self.part_of or self.name

    @property
    def members(self) -> list[Member]:
        return list(_members(self.edits))

    @property
    def removed_members(self) -> list[Member]:
        """Those of Lightning's source. ``removes`` may name tests too."""
        return [member for member in _members(self.removes) if not member.package.startswith("tests_")]


def _members(names_by_source: dict[str, list[str]]) -> Iterator[Member]:
    return (Member(source, name) for source, names in names_by_source.items() for name in names)


@functools.cache
def all_fixes() -> tuple[Fix, ...]:
    """Every fix, in the order of the files' numbers. That is the order of their layers and of their commits."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    files = sorted(FIXES.glob("*.yaml"))
    return tuple(Fix(file.stem.partition("-")[2], **yaml.load(file.read_bytes(), loader)) for file in files)


def named(names: Iterable[str]) -> list[Fix]:
    """The fixes with these names. The name of a fix that has been split selects its parts."""
    wanted = set(names)
    known = dict.fromkeys(name for fix in all_fixes() for name in (fix.part_of, fix.name) if name)
    if unknown := wanted - known.keys():
        raise ValueError(f"No fix is named {', '.join(sorted(unknown))}. The fixes are: {', '.join(known)}.")
    return [fix for fix in all_fixes() if wanted & {fix.name, fix.part_of}]


def with_needs(names: Iterable[str]) -> list[Fix]:
    """The named fixes, and all whose commits must come before theirs."""
    wanted = {fix.name for fix in named(names)}
    for fix in reversed(all_fixes()):
        if fix.name in wanted:
            wanted.update(fix.needs, fix.after)
    return [fix for fix in all_fixes() if fix.name in wanted]


def for_issue(number: int) -> list[Fix]:
    """The fixes for upstream that together close one of Lightning's issues."""
    fixes = [fix for fix in all_fixes() if number in fix.issues]
    if not fixes:
        known = ", ".join(f"#{issue}" for issue in sorted({issue for fix in all_fixes() for issue in fix.issues}))
        raise ValueError(f"No fix closes #{number}. The fixes close: {known}.")
    if all(fix.fork_only for fix in fixes):
        names = " ".join(fix.name for fix in fixes)
        raise ValueError(
            f"#{number} has no pull request for upstream: only fork-only fixes close it. To export those to your fork,"
            f" pass FIX='{names}'."
        )
    return [fix for fix in fixes if not fix.fork_only]


@functools.cache
def new_modules() -> frozenset[str]:
    """The paths of our files that edit none of Lightning's."""
    edits = {source for fix in all_fixes() for source in (*fix.edits, *fix.removes)}
    return frozenset(path.relative_to(EDITS).as_posix() for path in EDITS.rglob("*.py")) - edits
