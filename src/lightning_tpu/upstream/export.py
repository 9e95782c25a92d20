"""Exports pull requests, or the whole fork: decides what, commits it, and describes it."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lightning_tpu.graft.groups import edited_files
from lightning_tpu.upstream import ExportError, prose
from lightning_tpu.upstream.changes import Change, for_issue, fork, pull_requests, with_earlier
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.commit import CommitWriter, holds
from lightning_tpu.upstream.stock import stock_file

_TEMPLATE = ".github/PULL_REQUEST_TEMPLATE.md"


class Commits(NamedTuple):
    """``sizes`` has the source lines that each change has added. It lacks those that the clone held already."""

    sizes: dict[str, int]
    notes: list[str]


def export(folder: Path, names: list[str], branch: str, descriptions: Path, issues: Iterable[int] = ()) -> list[str]:
    """Commit the named pull requests and the issues', or else the fork, on a new branch. Returns a report's lines."""
    issue_of = {change.name: issue for issue in issues for change in for_issue(issue)}
    changes = with_earlier([*names, *issue_of]) or [fork()]
    clone = Clone(folder)
    clone.check_branch_is_free(branch)
    if descriptions.resolve().is_relative_to(clone.folder):
        raise ExportError(
            f"The descriptions would be written to {descriptions}, inside the clone. Choose another place."
        )

    sizes, notes = commit_changes(clone, changes, issue_of)
    report = [f"skipped {change.name}: it is there already" for change in changes if change.name not in sizes]
    if not sizes:
        return [*report, "Nothing to export, so no branch was made."]
    try:
        descriptions.mkdir(parents=True, exist_ok=True)
        for change in (change for change in changes if change.name in sizes):
            text = prose.description(change, clone.base(_TEMPLATE), issue_of.get(change.name))
            (descriptions / f"{change.name}.md").write_text(text, encoding="utf-8")
    except OSError as error:
        raise ExportError(f"The descriptions can't be written to {descriptions}: {error}") from error
    clone.check_out(branch)

    report += [f"exported {name}" for name in sizes]
    report += ["", "Source lines added:", *(f"{size:6}  {name}" for name, size in sizes.items())]
    report += [f"{sum(sizes.values()):6}  in all", "", *notes]
    return [*report, f"The branch {branch} is checked out in {folder}. The descriptions are in {descriptions}."]


def commit_changes(clone: Clone, changes: list[Change], issue_of: dict[str, int] | None = None) -> Commits:
    """Makes the commits, and no branch yet. ``issue_of`` names the issue for which a pull request is exported."""
    if holds(clone, fork()):
        return Commits({}, [])
    held = [change for change in pull_requests().values() if holds(clone, change)]
    changes = [change for change in changes if change not in held]
    members = [member for change in changes for member in change.members if member.path in edited_files()]
    stock = {member: file for member in members if (file := stock_file(clone, member)) is not None}
    if changed := [str(member) for member in dict.fromkeys(members) if member not in stock]:
        raise ExportError(
            f"Lightning has changed {', '.join(changed)}, so our edits don't apply to this clone. Check out a release"
            " that we support, pick another pull request with FIX=name, or update the edits as docs/contributing.md"
            " describes."
        )
    writer, sizes = CommitWriter(clone, held, stock), {}
    for change in changes:
        writer.write(change)
        sizes[change.name] = clone.commit(prose.commit_message(change, (issue_of or {}).get(change.name)))
    return Commits(sizes, writer.notes)
