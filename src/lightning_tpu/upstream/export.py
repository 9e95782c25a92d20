"""Exports a selection of fixes: decides which, commits them, and describes them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lightning_tpu.catalog import Fix, all_fixes, for_issue, with_needs
from lightning_tpu.graft.plan import plan
from lightning_tpu.upstream import SOURCE, ExportError, prose
from lightning_tpu.upstream.clone import Clone
from lightning_tpu.upstream.commit import CommitWriter
from lightning_tpu.upstream.our_tests import TESTS

_TEMPLATE = ".github/PULL_REQUEST_TEMPLATE.md"


class Commits(NamedTuple):
    """``sizes`` has the source lines that each fix has added. It lacks those that the clone held already."""

    sizes: dict[str, int]
    notes: list[str]


def export(folder: Path, names: list[str], branch: str, descriptions: Path, issues: Iterable[int] = ()) -> list[str]:
    """Commit the named fixes and the issues', or else all, on a new branch. Returns the lines of a report."""
    part_of = {fix.name: issue for issue in issues for fix in with_needs(fix.name for fix in for_issue(issue))}
    fixes = with_needs([*names, *part_of]) or list(all_fixes())
    clone = Clone(folder)
    clone.check_branch_is_free(branch)
    if descriptions.resolve().is_relative_to(clone.folder):
        raise ExportError(
            f"The descriptions would be written to {descriptions}, inside the clone. Choose another place."
        )

    sizes, notes = commit_fixes(clone, fixes, part_of)
    report = [f"skipped {fix.name}: it is there already" for fix in fixes if fix.name not in sizes]
    fixes = [fix for fix in fixes if fix.name in sizes]
    if not fixes:
        return [*report, "Nothing to export, so no branch was made."]

    pages = {fix.name: prose.description(fix, clone.base(_TEMPLATE), part_of.get(fix.name)) for fix in fixes}
    for name in dict.fromkeys(fix.part_of for fix in fixes if fix.part_of and fix.part_of not in pages):
        pages[name] = prose.overview(name, [fix for fix in fixes if fix.part_of == name])
    try:
        descriptions.mkdir(parents=True, exist_ok=True)
        for name, text in pages.items():
            (descriptions / f"{name}.md").write_text(text, encoding="utf-8")
    except OSError as error:
        raise ExportError(f"The descriptions can't be written to {descriptions}: {error}") from error
    clone.check_out(branch)

    report += [f"exported {fix.name}" for fix in fixes]
    report += ["", "Source lines added:"]
    report += [f"{sizes[fix.name]:6}  {fix.name}{' (fork only: not for upstream)' * fix.fork_only}" for fix in fixes]
    report += [f"{sum(sizes.values()):6}  in all", "", *notes]
    return [*report, f"The branch {branch} is checked out in {folder}. The descriptions are in {descriptions}."]


def commit_fixes(clone: Clone, fixes: list[Fix], part_of: dict[str, int] | None = None) -> Commits:
    """Makes the commits, and no branch yet. ``part_of`` names the issue for which a fix is exported."""
    if not TESTS.is_dir():
        raise ExportError("An export takes its tests from a checkout of lightning-tpu. Run `make upstream` in one.")
    statuses = plan({package: clone.folder / SOURCE / package for package in ("fabric", "pytorch")})
    if blocked := [f"{fix.name}: {statuses[fix.name].reason}" for fix in fixes if statuses[fix.name].reason]:
        listing = "".join(f"\n  {line}" for line in blocked)
        raise ExportError(
            f"These fixes don't apply to this clone:{listing}\nCheck out a release that they support, pick another fix"
            " with FIX=name, or update the edit as docs/contributing.md describes."
        )
    writer, sizes = CommitWriter(clone), {}
    for fix in fixes:
        if statuses[fix.name].state == "on":
            writer.write(fix, statuses[fix.name])
            sizes[fix.name] = clone.commit(prose.commit_message(fix, (part_of or {}).get(fix.name)))
    return Commits(sizes, writer.notes)
