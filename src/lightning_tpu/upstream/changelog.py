"""Files a fix's lines in one of Lightning's changelogs."""

import re

from lightning_tpu.upstream import ExportError

HEADINGS = ("Added", "Changed", "Deprecated", "Removed", "Fixed")
_ISSUES = "https://github.com/Lightning-AI/pytorch-lightning/issues"


def with_lines(changelog: str, lines: list[str], issues: list[int]) -> str:
    """Each line goes last under the heading that is its first word, in the unreleased section."""
    head, *releases = re.split(r"^(?=## )", changelog, flags=re.MULTILINE)
    if not releases or "unreleased" not in releases[0].partition("\n")[0].lower():
        releases.insert(0, "## [unreleased] - YYYY-MM-DD\n\n---\n\n")
    unreleased, *rule = re.split(r"^(?=---)", releases[0], maxsplit=1, flags=re.MULTILINE)
    sections = re.split(r"^(?=### )", unreleased, flags=re.MULTILINE)
    links = ", ".join(f"[#{number}]({_ISSUES}/{number})" for number in issues)
    for line in lines:
        _add(sections, line.partition(" ")[0], f"- {line}{f' ({links})' if links else ''}")
    return "".join([head, *sections, *rule, *releases[1:]])


def _add(sections: list[str], heading: str, entry: str) -> None:
    if heading not in HEADINGS:
        raise ExportError(f"A changelog line must start with one of {', '.join(HEADINGS)}:\n{entry}")
    present = [section.partition("\n")[0].removeprefix("### ").strip() for section in sections]
    if heading in present:
        index = present.index(heading)
    else:
        later = HEADINGS[HEADINGS.index(heading) :]
        index = next((index for index, other in enumerate(present) if other in later), len(sections))
        sections.insert(index, f"### {heading}\n\n")
    # A lone dash holds the place of a section's first entry
    entries = re.sub(r"\n-$", "", sections[index].rstrip()).rstrip()
    sections[index] = f"{entries}\n\n{entry}\n\n"
