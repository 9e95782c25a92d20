"""Decides which groups of edits suit a given copy of Lightning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.groups import ADDED_IN_2_6, EDITS, GROUPS, edited_files, new_modules, package_of
from lightning_tpu.graft.members import members_of


class Status(NamedTuple):
    state: Literal["on", "off", "already upstream"]
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def plan(folders: Mapping[str, Path]) -> dict[str, Status]:
    """The status of each group. ``folders`` has the ``fabric`` package and, if it is used, the ``pytorch`` package."""
    added = _files(folders, new_modules())
    held = {path: file for path, file in added.items() if file.is_file()}
    if held == added:  # an export of the whole fork
        return {group.name: Status("already upstream") for group in GROUPS}
    for path, file in held.items():  # Lightning's module would be imported in the place of ours
        if _code(file) != _code(EDITS / path):
            return {group.name: Status("off", f"Lightning has a {path} of its own") for group in GROUPS}

    changed = {}
    for path, file in edits_for(folders).items():
        theirs = fingerprint.parse(file)
        changed[path] = [str(member) for member in members_of(path) if not member.is_stock(theirs)]
    statuses = {}
    for group in GROUPS:
        names = ", ".join(name for path in group.files for name in changed.get(path, ()))
        statuses[group.name] = Status("off", f"Lightning has changed {names}") if names else Status("on")
    return statuses


def edits_for(folders: Mapping[str, Path]) -> dict[str, Path]:
    """For each of our edits that applies to these packages, Lightning's file."""
    files = _files(folders, edited_files())
    return {path: file for path, file in files.items() if path not in ADDED_IN_2_6 or file.exists()}


def _files(folders: Mapping[str, Path], paths: tuple[str, ...]) -> dict[str, Path]:
    return {path: folders[package_of(path)] / path.partition("/")[2] for path in paths if package_of(path) in folders}


def _code(file: Path) -> str:
    """Without the imports, which an export sorts anew."""
    return fingerprint.fingerprint([node for node in fingerprint.parse(file).body if fingerprint.defined_name(node)])
