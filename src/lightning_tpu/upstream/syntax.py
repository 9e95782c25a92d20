"""Questions about a module's top-level statements."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import libcst as cst
import libcst.matchers as m

_NO_BODY = cst.IndentedBlock([])


def code_of(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def module_name(path: str) -> str:
    """For a path in the clone, under ``src`` or ``tests``."""
    return path.partition("/")[2].removesuffix(".py").replace("/", ".")


def defined_name(statement: cst.CSTNode) -> str | None:
    """The function, class or variable that a statement defines."""
    if isinstance(statement, cst.FunctionDef | cst.ClassDef):
        return statement.name.value
    first = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    target = first.targets[0].target if isinstance(first, cst.Assign) else getattr(first, "target", None)
    return target.value if isinstance(target, cst.Name) else None


def named(statements: Iterable[Any], name: str) -> list[Any]:
    return [statement for statement in statements if defined_name(statement) == name]


def is_docstring(statement: cst.CSTNode) -> bool:
    return m.matches(statement, m.SimpleStatementLine([m.Expr(m.SimpleString())]))


def used_names(statements: Sequence[cst.CSTNode]) -> set[str]:
    return set().union(*map(_used_by, statements))


@functools.lru_cache(maxsize=1024)
def _used_by(statement: cst.CSTNode) -> set[str]:
    return names_read(ast.parse(code_of(statement)))


@functools.lru_cache(maxsize=1024)
def names_used_at_import(statement: cst.CSTNode) -> set[str]:
    """Those that must be defined above the statement, such as its decorators."""
    if isinstance(statement, cst.FunctionDef):
        return _used_by(statement.with_changes(body=_NO_BODY))
    if isinstance(statement, cst.ClassDef):
        return _used_by(statement.with_changes(body=_NO_BODY)).union(*map(names_used_at_import, statement.body.body))
    return _used_by(statement)


def names_read(tree: ast.AST) -> set[str]:
    """The names that the code reads, in quoted annotations too."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Global):
            names.update(node.names)
        for annotation in filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None))):
            for part in ast.walk(annotation):
                if isinstance(part, ast.Constant) and isinstance(part.value, str):
                    names.update(re.findall(r"(?<![\w.])\w+", part.value))
    return names


class Import(NamedTuple):
    """One imported name: ``import module`` if ``name`` is empty, else ``from module import name``."""

    module: str
    name: str
    alias: str | None
    only_for_types: bool

    @property
    def bound_name(self) -> str:
        return self.alias or self.name or self.module.partition(".")[0]

    @property
    def code(self) -> str:
        statement = f"from {self.module} import {self.name}" if self.name else f"import {self.module}"
        return statement + (f" as {self.alias}" if self.alias else "")


def top_level_imports(source: str) -> list[Import]:
    found: list[Import] = []
    for statement in ast.parse(source).body:
        for_types = isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"
        for node in statement.body if for_types else [statement]:  # type: ignore[attr-defined]
            found += _imports_of(node, for_types)
    return found


def imports_in(tree: ast.AST) -> list[Import]:
    return [found for node in ast.walk(tree) for found in _imports_of(node, False)]


def _imports_of(node: ast.AST, for_types: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, "", alias.asname, for_types) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (Import(node.module or "", alias.name, alias.asname, for_types) for alias in node.names)
