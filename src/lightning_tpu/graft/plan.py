"""Decides which fixes suit a given copy of Lightning, and what each has left to do there."""

import ast
import functools
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from lightning_tpu.catalog import EDITS, Fix, Member, all_fixes
from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.layers import Peeled, peel, wraps


class Status(NamedTuple):
    """``edits`` and ``removals`` are what a graft or an export must do, in order, for a fix that is on."""

    state: Literal["on", "skipped", "already upstream"]
    reason: str = ""
    edits: tuple[Member, ...] = ()
    removals: tuple[Member, ...] = ()

    def __str__(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


def plan(
    folders: Mapping[str, Path], problems: Mapping[str, str] | None = None, stock_files: Collection[str] = ()
) -> dict[str, Status]:
    """The status of each fix, in their order.

    Args:
        folders: Where the ``fabric`` package and, if it is used, the ``pytorch`` package are.
        problems: The files whose edits can't be used, and why.
        stock_files: Lightning's files in which every member is known to be stock. They are not read.

    """
    lightning = _Lightning(folders, stock_files)
    merged = {fix.name for fix in reversed(all_fixes()) if lightning.has_merged(fix)}
    statuses: dict[str, Status] = {}
    written: set[str] = set()  # the members that the fixes so far have written

    def exists(member: Member) -> bool:
        return str(member) in written or lightning.has(member)

    def status(fix: Fix) -> Status:
        if fix.name in merged:
            return Status("already upstream")
        members = [member for member in lightning.within(fix.members) if not lightning.holds(fix, member)]
        code = [member for member in members if not member.is_docstring]
        missing = [name for name in fix.needs if statuses[name].state == "skipped"]
        if not missing and (changed := [member for member in code if not lightning.can_take(fix, member)]):
            return Status("skipped", f"Lightning has changed {', '.join(map(str, changed))}")
        if broken := [problems[member.source] for member in members if problems and member.source in problems]:
            return Status("skipped", broken[0])
        for member in code:
            lowest = next(iter(lightning.layers[str(member)]))
            if lowest != fix.name and not exists(member) and wraps(lightning.ours(member)):
                missing.append(lowest)
        if missing:
            return Status("skipped", f"needs {', '.join(dict.fromkeys(missing))}")
        edits = [layer for member in members for layer in (member, *lightning.displaced_by(fix, member))]
        removals = [item for item in lightning.within(fix.removed_members) if exists(item) and lightning.is_known(item)]
        written.update(map(str, edits))
        return Status("on", edits=tuple(edits), removals=tuple(dict.fromkeys(removals)))

    for fix in all_fixes():
        statuses[fix.name] = status(fix)
    return statuses


def changed_files(folders: Mapping[str, Path]) -> set[str]:
    """Lightning's files in which some member is not stock."""
    lightning = _Lightning(folders, ())
    members = (member for fix in all_fixes() for member in lightning.within(fix.members + fix.removed_members))
    return {member.path for member in members if not member.is_docstring and not lightning._is_stock(member)}


class _Lightning:
    """The members of one copy of Lightning. Our own files are parsed only where a member is not stock."""

    def __init__(self, folders: Mapping[str, Path], stock_files: Collection[str]) -> None:
        self._folders, self._stock_files = folders, stock_files
        self._parse = functools.cache(fingerprint.parse)
        self._is_stock = functools.cache(self._compare_with_stock)
        self._peeled = functools.cache(self._peel)
        self._removed: dict[str, int] = {}  # member -> the position of the merged fix that has removed it
        self.layers: dict[str, dict[str, Member]] = defaultdict(dict)  # member -> fix -> its layer, lowest first
        for fix in all_fixes():
            for member in fix.members:
                self.layers[str(member)][fix.name] = member

    def within(self, members: list[Member]) -> list[Member]:
        return [member for member in members if member.package in self._folders]

    def theirs(self, member: Member) -> list[ast.stmt]:
        return fingerprint.definitions(self._parse(self._file(member)), member.name)

    def has(self, member: Member) -> bool:
        return bool(self._known(member) if member.path in self._stock_files else self.theirs(member))

    def ours(self, member: Member) -> list[ast.stmt]:
        return fingerprint.definitions(self._parse(EDITS / member.source), member.name)

    def has_merged(self, fix: Fix) -> bool:
        """Ask from the last fix to the first, since a later one may have removed an earlier one's members."""
        if added := self.within([Member(*item) for item in fix.strategies.items()]):
            return all(self._file(member).is_file() for member in added)
        members = [member for member in self.within(fix.members) if not member.is_docstring]
        removed = self.within(fix.removed_members)
        # An export drops a new function of a module once no layer calls it any more
        lasting = [item for item in members if "." in item.name or self._known(item) or self.has(item)] or members
        if lasting:
            merged = any(str(item) in self._removed or not self._is_stock(item) for item in lasting) and all(
                self.holds(fix, member) or self._adds_no_code(fix, member) for member in lasting
            )
        else:
            merged = any(map(self._known, removed)) and not any(map(self.has, removed))
        if merged:
            self._removed.update({str(item): all_fixes().index(fix) for item in removed if not self.has(item)})
        return merged

    def holds(self, fix: Fix, member: Member) -> bool:
        """Whether the member has this layer, or what a later fix has put in its place."""
        if member.is_docstring:
            return False
        if str(member) in self._removed:
            return all_fixes().index(fix) < self._removed[str(member)]
        parts = [] if self._is_stock(member) else self._peeled(member)
        return bool(parts) and all(fix.name in part.held | part.replaced for part in parts)

    def is_known(self, member: Member) -> bool:
        """Whether the member is stock, but for layers of ours."""
        if self._is_stock(member) or str(member) in self._removed:
            return True
        return bool(self._peeled(member)) and all(part.is_known for part in self._peeled(member))

    def can_take(self, fix: Fix, member: Member) -> bool:
        if not self.is_known(member):
            return False
        if not self._later_layers(fix, member) or not wraps(self.ours(member)):
            return True
        # Around a later layer, this one would hide the parameters that that one has added
        ours, theirs = (fingerprint.header_and_body(nodes[0])[0] for nodes in (self.ours(member), self.theirs(member)))
        return ours == theirs

    def displaced_by(self, fix: Fix, member: Member) -> list[Member]:
        """The later layers that Lightning holds, and that must be laid again once this one has replaced them."""
        later = [] if member.is_docstring else self._later_layers(fix, member)
        return later if later and not wraps(self.ours(member)) else []

    def _later_layers(self, fix: Fix, member: Member) -> list[Member]:
        if self._is_stock(member):
            return []
        layers = self.layers[str(member)]
        later = list(layers)[list(layers).index(fix.name) + 1 :]
        return [layers[name] for name in later if any(name in part.held for part in self._peeled(member))]

    def _adds_no_code(self, fix: Fix, member: Member) -> bool:
        """True of a layer that changes only types or a docstring."""
        return bool(self._peeled(member)) and all(fix.name in part.held for part in self._peeled(member))

    def _file(self, member: Member) -> Path:
        return self._folders[member.package] / member.path.partition("/")[2]

    def _known(self, member: Member) -> list[str]:
        return fingerprint.known_fingerprints().get(str(member), [])

    def _compare_with_stock(self, member: Member) -> bool:
        if member.path in self._stock_files:
            return True
        known, theirs = self._known(member), self.theirs(member)
        return fingerprint.fingerprint(theirs) in known if known else not theirs

    def _peel(self, member: Member) -> list[Peeled]:
        """One result for each definition: a property with a setter has two."""
        theirs = self.theirs(member)
        layers = {name: self.ours(layer) for name, layer in self.layers[str(member)].items()}
        layers = {name: nodes for name, nodes in layers.items() if len(nodes) == len(theirs)}
        return [
            peel(node, {name: nodes[index] for name, nodes in layers.items()}, self._known(member))
            for index, node in enumerate(theirs)
        ]
