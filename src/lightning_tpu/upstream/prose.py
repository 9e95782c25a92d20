"""The commit message, changelog line and pull-request description of a fix."""

import re
import textwrap

from lightning_tpu.catalog import Fix

ISSUES = "https://github.com/Lightning-AI/pytorch-lightning/issues"


def commit_message(fix: Fix) -> str:
    paragraphs = [textwrap.fill(text, 72, break_on_hyphens=False) for text in (fix.symptom, fix.cause, fix.change)]
    return "\n\n".join(filter(None, [fix.title, *paragraphs, _closes(fix)])) + "\n"


def with_changelog_line(changelog: str, fix: Fix, package: str) -> str:
    """Adds the line to "Fixed" in the unreleased section, making either if it is missing."""
    links = ", ".join(f"[#{number}]({ISSUES}/{number})" for number in fix.issues)
    line = f"- {fix.changelog[package][0]}{f' ({links})' if links else ''}\n\n"
    head, *releases = re.split(r"^(?=## )", changelog, flags=re.MULTILINE)
    if not releases or "unreleased" not in releases[0].partition("\n")[0].lower():
        releases.insert(0, "## [unreleased] - YYYY-MM-DD\n\n### Fixed\n\n---\n\n")
    elif "### Fixed" not in releases[0]:
        releases[0] = re.sub(r"(?=^---|\Z)", "### Fixed\n\n", releases[0], count=1, flags=re.MULTILINE)
    # A lone dash holds the place of a section's first entry
    releases[0] = re.sub(r"(### Fixed\n+)(-\n+)?", lambda match: match[1] + line, releases[0], count=1)
    return "".join([head, *releases])


def description(fix: Fix) -> str:
    tested = (
        "These tests pass with the change, on an emulated TPU host: torch_xla's CPU runtime under `xmp.spawn`, with"
        " lazy in-graph collectives. **Nothing has run on a real TPU.**"
    )
    sections = {
        "Symptom": fix.symptom,
        "Cause": fix.cause,
        "Change": fix.change,
        "How it was tested (emulated)": f"{tested}\n\n{_bullets([f'`tests/{path}`' for path in fix.tests])}",
        "Behaviour changes": _bullets(fix.behaviour) or "None beyond the fix itself.",
        "Existing tests that now assert something else": _bullets([f"`{name}`" for name in fix.replaces_tests]),
        "Builds on": _bullets(fix.needs),
    }
    parts = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return "\n\n".join(filter(None, [f"# {fix.title}", *parts, _closes(fix)])) + "\n"


def _closes(fix: Fix) -> str:
    return "\n".join(f"Fixes #{number}" for number in fix.issues)


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
