"""Merges the sections of an amended class's docstring into upstream's."""

import inspect
import re
import textwrap

_INDENT = "    "
_ENTRY = re.compile(rf"^{_INDENT * 2}(\w+):.*\n(?:{_INDENT * 3}.*\n)*", re.MULTILINE)


def merged_docstring(theirs: str, ours: str) -> str:
    """An ``Args`` entry is added or replaces its namesake. Any other section replaces theirs. Both are literals."""
    fragment = textwrap.indent(inspect.cleandoc(ours.strip('"')), _INDENT) + "\n"
    for heading, content in _sections(fragment).items():
        old = _sections(theirs).get(heading)
        if old is None:
            theirs = theirs.removesuffix('"""').rstrip() + f'\n\n{_INDENT}{heading}:\n{content}\n{_INDENT}"""'
            continue
        new = content
        if heading == "Args":
            entries = {match[1]: match[0] for text in (old, content) for match in _ENTRY.finditer(text)}
            new = "".join(entries.values())
        theirs = theirs.replace(f"{heading}:\n{old}", f"{heading}:\n{new}", 1)
    return theirs


def _sections(docstring: str) -> dict[str, str]:
    return dict(re.findall(rf"^{_INDENT}(\w+):\n((?:{_INDENT * 2}.*\n)+)", docstring, re.MULTILINE))
