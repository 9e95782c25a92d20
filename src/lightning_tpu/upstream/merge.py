"""Puts definitions from one of our files into the file at the same path of the clone."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import libcst as cst
import libcst.matchers as m

from lightning_tpu.upstream import ExportError
from lightning_tpu.upstream.docstrings import merged_docstring
from lightning_tpu.upstream.inline import edited, without_prefix
from lightning_tpu.upstream.syntax import (
    Import,
    code_of,
    defined_name,
    is_docstring,
    module_name,
    named,
    names_used_at_import,
    top_level_imports,
    used_names,
)

_IMPORT_LINE = m.SimpleStatementLine([m.Import() | m.ImportFrom()])
_TYPE_CHECKING_BLOCK = m.If(test=m.Name("TYPE_CHECKING"))


class Merge:
    """One commit's change to the file ``path`` of the clone, whose source is ``theirs``."""

    def __init__(self, theirs: str, path: str) -> None:
        self._theirs = _parse(theirs)
        self._body: list[Any] = list(self._theirs.body)
        self._path = path
        self._imports: dict[str, Import] = {}  # that the new code may need, by the name that they bind
        self._added: list[Any] = []

    def amend(self, name: str, ours: str, stock: str) -> None:
        """Write ``Class.member``, ``Class.__doc__`` or a top-level ``name`` over Lightning's, or beside it.

        Args:
            name: What to take from ``ours``.
            ours: The source of our file.
            stock: That of a version of the clone's file in which no export has changed the member.

        """
        our_body, stock_body = _parse(ours).body, _parse(stock).body
        self._offer_imports(stock, ours)
        owner, _, member = name.rpartition(".")
        if not owner:
            self._body = self._place(self._body, member, our_body, stock_body)
        else:
            (our_class,), (theirs,), (stock_class,) = (named(its, owner) for its in (our_body, self._body, stock_body))
            body = list(theirs.body.body)
            if member == "__doc__":
                literal = body[0].body[0].value
                text = merged_docstring(literal.value, our_class.body.body[0].body[0].value.value)
                body[0] = body[0].with_deep_changes(literal, value=text)
            else:
                body = self._place(body, member, our_class.body.body, stock_class.body.body)
            self._set_class_body(theirs, body)
        self._add_helpers(our_body)

    def add_tests(self, names: Iterable[str], ours: str) -> None:
        """Each takes the place of the clone's test of its name, if there is one."""
        our_body = _parse(ours).body
        self._offer_imports(ours)
        for name in names:
            self._body = self._put(self._body, name, named(our_body, name), our_body)
        self._add_helpers(our_body)

    def remove(self, name: str) -> None:
        owner, _, member = name.rpartition(".")
        if not owner:
            self._body = [statement for statement in self._body if defined_name(statement) != member]
        for theirs in named(self._body, owner):
            self._set_class_body(theirs, [item for item in theirs.body.body if defined_name(item) != member])

    def remove_orphans(self, may_go: Callable[[str], bool]) -> None:
        """Remove the helpers that only replaced or removed code used."""
        used_before = used_names(self._theirs.body)
        while True:
            unused = used_before - used_names(self._body)
            if not (orphans := {name for name in unused if named(self._body, name) and may_go(name)}):
                return
            self._body = [statement for statement in self._body if defined_name(statement) not in orphans]

    def finish(self) -> str:
        """Add the imports that the new code uses, and return the source."""
        imports = "".join(code_of(item) for item in self._body if m.matches(item, _IMPORT_LINE | _TYPE_CHECKING_BLOCK))
        present = {found.bound_name for found in top_level_imports(imports)} | set(map(defined_name, self._body))
        for name in sorted(used_names(self._added) & self._imports.keys() - present):
            if self._imports[name].module.partition(".")[0] == "lightning_tpu":
                raise ExportError(f"{self._path} would import `{name}` from lightning_tpu.")
            self._add_import(self._imports[name])
        return self._theirs.with_changes(body=self._body).code

    def _offer_imports(self, *sources: str) -> None:
        own = module_name(self._path)
        for found in (found for source in sources for found in top_level_imports(source) if found.module != own):
            self._imports[found.bound_name] = found

    def _add_helpers(self, our_body: Sequence[Any]) -> None:
        """Add the top-level definitions that the new code uses, and that the clone lacks."""
        defined = [name for name in map(defined_name, our_body) if name]
        while missing := [name for name in defined if name in used_names(self._added) and not named(self._body, name)]:
            for name in missing:
                self._body = self._put(self._body, name, named(our_body, name), our_body)

    def _set_class_body(self, theirs: cst.ClassDef, body: list[Any]) -> None:
        edited = theirs.with_changes(body=theirs.body.with_changes(body=body))
        self._body = [edited if statement is theirs else statement for statement in self._body]

    def _place(self, body: list[Any], name: str, our_body: Sequence[Any], stock_body: Sequence[Any]) -> list[Any]:
        if not (ours := named(our_body, name)):
            raise ExportError(f"A pull request names `{name}`, which our edit of {self._path} does not define.")
        return self._put(body, name, edited(ours, named(stock_body, name)), our_body)

    def _put(self, body: list[Any], name: str, new: list[Any], our_body: Sequence[Any]) -> list[Any]:
        """In the place of the definitions of ``name``, or else near to what is around it in our file."""
        self._added += new
        rest = [statement for statement in body if defined_name(statement) != name]
        if theirs := named(body, name):
            position, above = body.index(theirs[0]), theirs[0].leading_lines
        else:
            users = (index for index, statement in enumerate(body) if name in names_used_at_import(statement))
            position = min([_position_for(named(our_body, name)[0], body, list(our_body)), *users])
            above = _without_heading(new[0].leading_lines) if new else ()
        first = [statement.with_changes(leading_lines=above) for statement in new[:1]]
        return [*rest[:position], *first, *new[1:], *rest[position:]]

    def _add_import(self, found: Import) -> None:
        """Anywhere among the imports will do, since ruff sorts them afterwards."""
        line = cst.parse_statement(found.code)
        blocks = [statement for statement in self._body if m.matches(statement, _TYPE_CHECKING_BLOCK)]
        if found.only_for_types and blocks:
            self._set_class_body(blocks[0], [*blocks[0].body.body, line])
            return
        if found.only_for_types:
            self._add_import(Import("typing", "TYPE_CHECKING", None, False))
            line = cst.parse_statement(f"if TYPE_CHECKING:\n    {found.code}")
        position = 0
        while position < len(self._body) and (
            is_docstring(self._body[position]) or m.matches(self._body[position], _IMPORT_LINE)
        ):
            position += 1
        self._body.insert(position, line)


@functools.cache
def _parse(source: str) -> cst.Module:
    module = cst.parse_module(source)
    return without_prefix(module) if " as upstream" in source else module


def _without_heading(lines: Sequence[cst.EmptyLine]) -> Sequence[cst.EmptyLine]:
    """A comment above an empty line heads a section of our file."""
    last_gap = max((index for index, line in enumerate(lines) if line.comment is None), default=0)
    return lines[last_gap:]


def _position_for(new: Any, body: list[Any], our_body: list[Any]) -> int:
    """After what precedes it in our file. Failing that, a variable goes before the functions, and a function last."""
    names = [defined_name(statement) for statement in body]
    earlier = our_body[: next(index for index, statement in enumerate(our_body) if statement is new)]
    is_variable = isinstance(new, cst.SimpleStatementLine)
    for statement in reversed(earlier):
        name = defined_name(statement)
        if name and name in names and (is_variable or not isinstance(statement, cst.SimpleStatementLine)):
            return len(names) - names[::-1].index(name)
    later = {defined_name(statement) for statement in our_body[len(earlier) :]} - {None}
    blocks = [index for index, statement in enumerate(body) if isinstance(statement, cst.FunctionDef | cst.ClassDef)]
    if is_variable:
        return min([*blocks, *(index for index, name in enumerate(names) if name in later), len(body)])
    only_ours_follow = all(names[index] in later for index in blocks)  # as in a module that only we have written
    return blocks[0] if blocks and only_ours_follow else len(body)
