"""Puts definitions from one of our files into the file at the same path of the clone."""

import ast
from collections.abc import Callable, Collection, Iterable
from typing import Any

import libcst as cst
import libcst.matchers as m

from lightning_tpu.graft.fingerprint import fingerprint
from lightning_tpu.upstream import ExportError
from lightning_tpu.upstream.docstrings import merged_docstring
from lightning_tpu.upstream.inline import edited_function, without_prefix
from lightning_tpu.upstream.syntax import (
    Import,
    code_of,
    defined_name,
    is_docstring,
    named,
    names_used_at_import,
    top_level_imports,
    used_names,
)

_IMPORT_LINE = m.SimpleStatementLine([m.Import() | m.ImportFrom()])
_AMENDED_CLASS = m.ClassDef(keywords=[m.Arg(m.Name("Amend"))])
_TYPE_CHECKING_BLOCK = m.If(test=m.Name("TYPE_CHECKING"))


class Merge:
    """One file's change in one commit.

    Args:
        ours: The source of our file.
        theirs: The source of the clone's file as it stands.
        stock_imports: Those of Lightning's own file, of which an earlier commit may have removed some.
        module: The name under which the file is imported.

    """

    def __init__(self, ours: str, theirs: str, stock_imports: list[Import], module: str) -> None:
        self._ours = without_prefix(cst.parse_module(ours)) if "upstream." in ours else cst.parse_module(ours)
        self._theirs = cst.parse_module(theirs)
        self._body: list[Any] = list(self._theirs.body)
        self._module = module
        self._own_imports = [found for found in top_level_imports(ours) if found.module != module]
        self._stock_imports = stock_imports
        self._added: list[Any] = []

    def amend(self, name: str) -> None:
        """Write ``Class.member``, ``Class.__doc__`` or a top-level ``name`` over upstream's, or beside it."""
        owner, _, member = name.rpartition(".")
        if not owner:
            self._body = self._place(self._body, self._ours.body, member)
            return
        (ours,), (theirs,) = named(self._ours.body, owner), named(self._body, owner)
        body = list(theirs.body.body)
        if member == "__doc__":
            literal = body[0].body[0].value
            text = merged_docstring(literal.value, ours.body.body[0].body[0].value.value)
            body[0] = body[0].with_deep_changes(literal, value=text)
        else:
            body = self._place(body, ours.body.body, member)
        self._set_class_body(theirs, body)

    def remove(self, name: str) -> None:
        owner, _, member = name.rpartition(".")
        if not owner:
            self._body = [statement for statement in self._body if defined_name(statement) != member]
            return
        for theirs in named(self._body, owner):
            self._set_class_body(theirs, [item for item in theirs.body.body if defined_name(item) != member])

    def add(self, names: Iterable[str], replace: Collection[str] = ()) -> None:
        """Add the top-level definitions that the clone lacks. Those in ``replace`` take the place of the clone's."""
        for name in names:
            if name in replace:
                (ours,) = named(self._ours.body, name)
                self._added.append(ours)
                if named(self._body, name):
                    self._body = [
                        ours.with_changes(leading_lines=item.leading_lines) if defined_name(item) == name else item
                        for item in self._body
                    ]
                    continue
            if not named(self._body, name):
                self._body = self._place(self._body, self._ours.body, name)

    def remove_orphans(self, may_go: Callable[[str], bool]) -> None:
        """Remove the helpers that only replaced or removed code used."""
        used_before = used_names(self._theirs.body)
        while True:
            unused = used_before - used_names(self._body)
            if not (orphans := {name for name in unused if named(self._body, name) and may_go(name)}):
                return
            self._body = [statement for statement in self._body if defined_name(statement) not in orphans]

    def add_helpers(self, members: Collection[str] | None = None) -> None:
        """Add the top-level definitions that the new code uses.

        Given the names that fixes edit in this file, any other that is there already must be the same as ours.

        """
        while True:
            names = used_names(self._added)
            defined = filter(None, map(defined_name, self._ours.body))
            if not (missing := [name for name in defined if name in names and not named(self._body, name)]):
                break
            self.add(missing)

        for name in names if members is not None else ():
            ours, theirs = named(self._ours.body, name), named(self._body, name)
            is_helper = ours and theirs and name not in (members or ()) and not m.matches(ours[0], _AMENDED_CLASS)
            if is_helper and _fingerprint(ours) != _fingerprint(theirs):
                raise ExportError(f"{self._module} has another `{name}` already. Rename ours, or list it in `edits`.")

    def finish(self) -> str:
        """Add the imports that the new code uses, and return the source."""
        names = used_names(self._added)
        imports = "".join(code_of(item) for item in self._body if m.matches(item, _IMPORT_LINE | _TYPE_CHECKING_BLOCK))
        present = {found.bound_name for found in top_level_imports(imports)} | set(map(defined_name, self._body))
        candidates = {found.bound_name: found for found in (*self._stock_imports, *self._own_imports)}
        wanted = [found for name, found in candidates.items() if name in names]
        for found in wanted:
            if found.module.partition(".")[0] == "lightning_tpu":
                raise ExportError(f"{self._module} would import `{found.bound_name}` from lightning_tpu.")
            if found.bound_name not in present:
                self._add_import(found)
        return self._theirs.with_changes(body=self._body).code

    def _set_class_body(self, theirs: cst.ClassDef, body: list[Any]) -> None:
        edited = theirs.with_changes(body=theirs.body.with_changes(body=body))
        self._body = [edited if statement is theirs else statement for statement in self._body]

    def _place(self, body: list[Any], our_body: Any, name: str) -> list[Any]:
        ours, theirs = named(our_body, name), named(body, name)
        if not ours:
            raise ExportError(f"The list of fixes names `{name}`, which the edit of {self._module} does not define.")
        if not theirs:
            self._added += ours
            users = (index for index, statement in enumerate(body) if name in names_used_at_import(statement))
            position = min([_position_for(ours[0], body, list(our_body)), *users])
            return [*body[:position], *ours, *body[position:]]
        edits = {
            id(old): edited_function(new, old)
            if isinstance(old, cst.FunctionDef)
            else new.with_changes(leading_lines=old.leading_lines)
            for new, old in zip(ours, theirs, strict=True)
        }
        self._added += edits.values()
        return [edits.get(id(statement), statement) for statement in body]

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


def _fingerprint(statements: list[Any]) -> str:
    return fingerprint(ast.parse("".join(map(code_of, statements))).body)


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
