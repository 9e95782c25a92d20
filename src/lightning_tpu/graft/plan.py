"""Decides which fixes suit a given copy of Lightning."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from lightning_tpu.catalog import EDITS, Fix, Member, all_fixes
from lightning_tpu.graft import fingerprint


class Status(NamedTuple):
    state: Literal["on", "skipped", "already upstream"]
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def plan(folders: Mapping[str, Path], problems: Mapping[str, str] | None = None) -> dict[str, Status]:
    """The status of each fix.

    Args:
        folders: Where the ``fabric`` package and, if it is used, the ``pytorch`` package are.
        problems: The files whose edits can't be used, and why.

    """
    parse = functools.cache(fingerprint.parse)
    problems = problems or {}

    def theirs(member: Member) -> list:
        package, _, path = member.path.partition("/")
        return fingerprint.definitions(parse(folders[package] / path), member.name)

    def is_stock(member: Member) -> bool:
        known = fingerprint.known_fingerprints().get(str(member))
        return not theirs(member) if known is None else fingerprint.fingerprint(theirs(member)) in known

    def is_ours(member: Member) -> bool:
        return fingerprint.is_exported(
            fingerprint.definitions(parse(EDITS / member.source), member.name), theirs(member)
        )

    def status(fix: Fix) -> Status:
        members = [member for member in fix.members if member.package in folders and not member.is_docstring]
        removed = [member for member in fix.removed_members if member.package in folders]
        if changed := [member for member in members + removed if not is_stock(member)]:
            if all(map(is_ours, members)):
                return Status("already upstream")
            return Status("skipped", f"Lightning has changed {', '.join(map(str, changed))}")
        if broken := [member.source for member in members if member.source in problems]:
            return Status("skipped", problems[broken[0]])
        if missing := [name for name in fix.needs if statuses[name].state == "skipped"]:
            return Status("skipped", f"needs {', '.join(missing)}")
        return Status("on")

    statuses: dict[str, Status] = {}
    for fix in all_fixes():
        statuses[fix.name] = status(fix)
    return statuses
