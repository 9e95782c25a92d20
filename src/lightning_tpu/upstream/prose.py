"""The commit message and the pull-request description of a change."""

import re
import textwrap

from lightning_tpu.upstream.changes import Change, for_issue, listed, pull_requests
from lightning_tpu.upstream.our_tests import topology_of

_FORK_ONLY = "This change is for a fork only. It is not for upstream, so don't open a pull request with it."
_EMULATED = (
    "These tests pass with the change, on an emulated TPU host: torch_xla's CPU runtime under `xmp.spawn`, with lazy"
    " in-graph collectives."
)


def commit_message(change: Change, issue: int | None = None) -> str:
    texts = (change.symptom, change.cause, change.change, "For a fork only: not for upstream." * change.is_fork)
    paragraphs = [textwrap.fill(text, 72, break_on_hyphens=False, break_long_words=False) for text in texts]
    return _paragraphs(change.title, *paragraphs, _references(change, issue))


def description(change: Change, template: str | None = None, issue: int | None = None) -> str:
    """Fills in the clone's template, if it has one. ``issue`` is the one for which the change is exported."""
    text = _paragraphs(f"**{_FORK_ONLY}**" * change.is_fork, *_sections(change), _references(change, issue))
    form = re.sub(r"(?s)<!--.*?-->", "", template or "")
    form = re.sub(r"(?im)^fixes #.*$", "", form).strip()
    if not form:
        return _paragraphs(f"# {change.title}", text)
    heading, _, rest = form.partition("\n") if form.startswith("#") else ("", "", form)
    # What follows the next heading is for reviewers to fill in
    authors, *reviewers = re.split(r"(?m)^(?=#+ )", rest, maxsplit=1)
    answered = re.sub(r"(?m)^- .*", lambda match: _answered(match[0], change, issue), authors)
    return re.sub(r"\n{3,}", "\n\n", _paragraphs(heading, f"{change.title}.", text, answered, *reviewers))


def _sections(change: Change) -> list[str]:
    tests = change.all_tests
    on_cpu = [f"`tests/{test}`" for test in tests if topology_of(test) is None]
    on_tpu = [f"`tests/{test}`" for test in tests if topology_of(test) is not None]
    tested = _paragraphs(
        *(["These tests pass on a CPU, without torch_xla:", _bullets(on_cpu)] if on_cpu else ()),
        *([_EMULATED, _bullets(on_tpu)] if on_tpu else ()),
        "**Nothing has run on a real TPU.**",
    )
    sections = {
        "Symptom": change.symptom,
        "Cause": change.cause,
        "Change": change.change,
        "How it was tested (emulated)": tested,
        "Breaking changes": _bullets(change.behaviour) or "None.",
        "Existing tests that now assert something else": _bullets([
            f"`{name}`" for name in listed(change.replaces_tests)
        ]),
        "Builds on": _bullets([pull_requests()[name].title for name in change.after]),
    }
    return [f"### {heading}\n\n{text}" for heading, text in sections.items() if text]


def _answered(item: str, change: Change, issue: int | None) -> str:
    """Answers what an export can know. What only the sender can vouch for, such as having read a guide, stays open."""
    reports = ", ".join(f"#{number}" for number in change.issues or filter(None, [issue]))
    answers = {
        "agreed": f"The fault is reported in {reports}. This change has not been discussed." if reports else "No.",
        "one thing": "" if change.is_fork else "Yes.",
        "documentation": "Yes."
        if change.docs or any(item.is_docstring for item in change.members)
        else "No page changes.",
        "necessary tests": "Yes." if change.tests else "",
        "breaking": "Yes, above." if change.behaviour else "There are none.",
        "changelog": "Yes." if change.changelog else "",
    }
    answer = next((answer for words, answer in answers.items() if words in item.lower()), "")
    if item.startswith("- [ ]"):
        return item.replace("[ ]", "[x]", 1) if answer.startswith("Yes") else item
    return f"{item} **{answer}**" if answer else item


def _references(change: Change, issue: int | None) -> str:
    """Of the pull requests for one issue, the last closes it."""
    lines = []
    for number in dict.fromkeys([*change.issues, *filter(None, [issue])]):
        closes = change.is_fork or change is for_issue(number)[-1]
        lines.append(f"{'Fixes' if closes else 'Part of'} #{number}")
    return "\n".join(lines)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text.strip() for text in texts if text.strip()) + "\n"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
