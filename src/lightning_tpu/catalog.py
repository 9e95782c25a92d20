"""The list of fixes, read from ``fixes.yaml``."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

EDITS = Path(__file__).parent / "edits"


class Member(NamedTuple):
    """A function, attribute or docstring of upstream's file ``path``, named ``Class.name`` or ``name``."""

    path: str
    name: str

    @property
    def package(self) -> str:
        return self.path.partition("/")[0]

    @property
    def is_docstring(self) -> bool:
        return self.name.endswith(".__doc__")

    def __str__(self) -> str:
        return f"{self.path}::{self.name}"


@dataclass(frozen=True)
class Fix:
    """One pull request's worth of edits. ``docs/contributing.md`` describes the fields."""

    name: str
    title: str
    symptom: str
    cause: str
    change: str
    changelog: dict[str, str]
    edits: dict[str, list[str]]
    tests: list[str]
    behaviour: list[str] = field(default_factory=list)
    issues: list[int] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    removes: dict[str, list[str]] = field(default_factory=dict)
    replaces_tests: list[str] = field(default_factory=list)

    @property
    def members(self) -> list[Member]:
        return list(_members(self.edits))

    @property
    def removed_members(self) -> list[Member]:
        return list(_members(self.removes))


def _members(names_by_path: dict[str, list[str]]) -> Iterator[Member]:
    return (Member(path, name) for path, names in names_by_path.items() for name in names)


@functools.cache
def all_fixes() -> tuple[Fix, ...]:
    """Every fix, each after those that it needs."""
    text = (Path(__file__).parent / "fixes.yaml").read_text(encoding="utf-8")
    return tuple(Fix(**entry) for entry in yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def with_needs(names: Iterable[str]) -> list[Fix]:
    """The named fixes and all that they need, in dependency order."""
    wanted = set(names)
    if unknown := wanted - {fix.name for fix in all_fixes()}:
        known = ", ".join(fix.name for fix in all_fixes())
        raise ValueError(f"No fix is named {', '.join(sorted(unknown))}. The fixes are: {known}.")
    for fix in reversed(all_fixes()):
        if fix.name in wanted:
            wanted.update(fix.needs)
    return [fix for fix in all_fixes() if fix.name in wanted]
