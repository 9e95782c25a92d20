"""What can be exported: each pull request in ``pull_requests/``, and the whole fork."""

import ast
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from lightning_tpu.backend import XLA
from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.groups import EDITS, edited_files
from lightning_tpu.graft.members import Member, members_of
from lightning_tpu.upstream import CHECKOUT, SOURCE, ExportError
from lightning_tpu.upstream.our_tests import exportable_tests

FOLDER = CHECKOUT / "pull_requests"
FORK = "fork"


@dataclass(frozen=True, eq=False)
class Change:
    """One commit. ``pull_requests/README.md`` describes the fields."""

    name: str
    title: str
    symptom: str
    cause: str
    change: str
    changelog: dict[str, list[str]]
    edits: dict[str, list[str]]
    tests: dict[str, list[str]]
    backend: str = XLA
    behaviour: list[str] = field(default_factory=list)
    issues: list[int] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    docs: dict[str, str] = field(default_factory=dict)
    replaces_tests: dict[str, list[str]] = field(default_factory=dict)
    removes_tests: dict[str, list[str]] = field(default_factory=dict)

    @property
    def is_fork(self) -> bool:
        return self.name == FORK

    @property
    def members(self) -> list[Member]:
        return [Member(path, name) for path, names in self.edits.items() for name in names]

    @property
    def all_tests(self) -> list[str]:
        return list(dict.fromkeys([*listed(self.tests), *listed(self.replaces_tests)]))

    def file_of(self, member: Member) -> Path:
        """The pull request's own variant of the member if it has one, and otherwise the product's version."""
        variant = FOLDER / self.name / SOURCE / member.path
        file = fingerprint.parse(variant)
        if member.is_docstring:
            owners = fingerprint.definitions(file, member.name.partition(".")[0])
            is_there = any(isinstance(owner, ast.ClassDef) and ast.get_docstring(owner) for owner in owners)
        else:
            is_there = bool(fingerprint.definitions(file, member.name))
        return variant if is_there else EDITS / member.path


def listed(tests: Mapping[str, list[str]]) -> list[str]:
    return [f"{file}::{name}" for file, names in tests.items() for name in names]


@functools.cache
def pull_requests() -> dict[str, Change]:
    """By name, each after those that it builds on."""
    if not FOLDER.is_dir():
        raise ExportError("An export needs a checkout of lightning-tpu. Run `make upstream` in one.")
    files = {file.parent.name: file for file in sorted(FOLDER.glob("*/pull_request.yaml"))}
    found: dict[str, Change] = {}

    def read(name: str) -> None:
        change = Change(name, **yaml.safe_load(files[name].read_bytes()))
        for earlier in change.after:
            read(earlier)
        found.setdefault(name, change)

    for name in files:
        read(name)
    return found


@functools.cache
def fork() -> Change:
    """Every edit, and every test that Lightning's suite can run."""
    parts = pull_requests().values()
    fields = yaml.safe_load((FOLDER / "fork.yaml").read_bytes())
    fields["edits"] = {path: [member.name for member in members_of(path)] for path in edited_files()}
    fields["replaces_tests"] = {}
    for file, names in (item for part in parts for item in part.replaces_tests.items()):
        fields["replaces_tests"].setdefault(file, []).extend(names)
    return Change(FORK, tests=exportable_tests(), **fields)


def with_earlier(names: Iterable[str]) -> list[Change]:
    """The named pull requests, and all that must come before them."""
    known, wanted = pull_requests(), set(names)
    if unknown := wanted - known.keys():
        raise ExportError(
            f"No pull request is named {', '.join(sorted(unknown))}. They are: {', '.join(known)}. Any other fix is"
            " part of the whole fork, which is exported without FIX and ISSUE."
        )
    for change in reversed(known.values()):
        if change.name in wanted:
            wanted.update(change.after)
    return [change for change in known.values() if change.name in wanted]


def for_issue(number: int) -> list[Change]:
    """The series that closes one of Lightning's issues, with all that it builds on."""
    known = pull_requests().values()
    if names := [change.name for change in known if number in change.issues]:
        return with_earlier(names)
    if number in fork().issues:
        raise ExportError(f"#{number} has no pull request: only the whole fork closes it. Export that without ISSUE.")
    closed = ", ".join(f"#{issue}" for issue in sorted({issue for change in known for issue in change.issues}))
    raise ExportError(f"No pull request closes #{number}. They close: {closed}.")
