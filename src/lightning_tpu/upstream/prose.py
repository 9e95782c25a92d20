"""The commit message and the pull-request description of a fix."""

import re
import textwrap

from lightning_tpu.catalog import Fix, all_fixes
from lightning_tpu.upstream.our_tests import tests_of, topology_of

_FORK_ONLY = "This change is for a fork only. It is not for upstream, so don't open a pull request with it."
_EMULATED = (
    "These tests pass with the change, on an emulated TPU host: torch_xla's CPU runtime under `xmp.spawn`, with lazy"
    " in-graph collectives."
)


def commit_message(fix: Fix, issue: int | None = None) -> str:
    texts = (fix.symptom, fix.cause, fix.change, "For a fork only: not for upstream." * fix.fork_only)
    paragraphs = [textwrap.fill(text, 72, break_on_hyphens=False, break_long_words=False) for text in texts]
    return _paragraphs(fix.title, *paragraphs, _references(fix, issue))


def description(fix: Fix, template: str | None = None, issue: int | None = None) -> str:
    """Fills in the clone's template, if it has one. ``issue`` is the one for which the fix is exported."""
    text = _paragraphs(f"**{_FORK_ONLY}**" * fix.fork_only, *_sections(fix), _references(fix, issue))
    form = re.sub(r"(?s)<!--.*?-->", "", template or "")
    form = re.sub(r"(?im)^fixes #.*$", "", form).strip()
    if not form:
        return _paragraphs(f"# {fix.title}", text)
    heading, _, rest = form.partition("\n") if form.startswith("#") else ("", "", form)
    # What follows the next heading is for reviewers to fill in
    authors, *reviewers = re.split(r"(?m)^(?=#+ )", rest, maxsplit=1)
    answered = re.sub(r"(?m)^- .*", lambda match: _answered(match[0], fix, issue), authors)
    return re.sub(r"\n{3,}", "\n\n", _paragraphs(heading, f"{fix.title}.", text, answered, *reviewers))


def overview(name: str, parts: list[Fix]) -> str:
    """For the name of a fix that has been split."""
    listing = _bullets([f"`{fix.name}.md`: {fix.title}{' (fork only)' * fix.fork_only}" for fix in parts])
    intro = f"`{name}` is a series of commits. Each has a description of its own:"
    return _paragraphs(intro, listing, *map(description, parts))


def _sections(fix: Fix) -> list[str]:
    tests = [*tests_of(fix), *fix.replaces_tests]
    on_cpu = [f"`tests/{test}`" for test in tests if topology_of(test) is None]
    on_tpu = [f"`tests/{test}`" for test in tests if topology_of(test) is not None]
    tested = _paragraphs(
        *(["These tests pass on a CPU, without torch_xla:", _bullets(on_cpu)] if on_cpu else ()),
        *([_EMULATED, _bullets(on_tpu)] if on_tpu else ()),
        "**Nothing has run on a real TPU.**",
    )
    titles = {other.name: other.title for other in all_fixes()}
    sections = {
        "Symptom": fix.symptom,
        "Cause": fix.cause,
        "Change": fix.change,
        "How it was tested (emulated)": tested,
        "Breaking changes": _bullets(fix.behaviour) or "None.",
        "Existing tests that now assert something else": _bullets([f"`{name}`" for name in fix.replaces_tests]),
        "Builds on": _bullets([titles[name] for name in dict.fromkeys([*fix.needs, *fix.after])]),
    }
    return [f"### {heading}\n\n{text}" for heading, text in sections.items() if text]


def _answered(item: str, fix: Fix, issue: int | None) -> str:
    """Answers what an export can know. What only the sender can vouch for, such as having read a guide, stays open."""
    reports = ", ".join(f"#{number}" for number in fix.issues or filter(None, [issue]))
    answers = {
        "agreed": f"The fault is reported in {reports}. This change has not been discussed." if reports else "No.",
        "one thing": "" if fix.fork_only else "Yes.",
        "documentation": "Yes." if fix.docs or any(item.is_docstring for item in fix.members) else "No page changes.",
        "necessary tests": "Yes." if fix.tests else "",
        "breaking": "Yes, above." if fix.behaviour else "There are none.",
        "changelog": "Yes." if fix.changelog else "",
    }
    answer = next((answer for words, answer in answers.items() if words in item.lower()), "")
    if item.startswith("- [ ]"):
        return item.replace("[ ]", "[x]", 1) if answer.startswith("Yes") else item
    return f"{item} **{answer}**" if answer else item


def _references(fix: Fix, issue: int | None) -> str:
    """Of the fixes for one issue, the last for upstream closes it."""
    lines = []
    for number in dict.fromkeys([*fix.issues, *filter(None, [issue])]):
        series = [other for other in all_fixes() if number in other.issues]
        closing = ([other for other in series if not other.fork_only] or series)[-1]
        follows = all_fixes().index(fix) > all_fixes().index(closing)
        lines.append(f"{'Fixes' if fix == closing else 'Follows up on' if follows else 'Part of'} #{number}")
    return "\n".join(lines)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text.strip() for text in texts if text.strip()) + "\n"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
