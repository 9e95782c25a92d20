"""Cuts the modules that only we have down to what the rest of a clone uses."""

import ast
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from lightning_tpu.graft.fingerprint import defined_name
from lightning_tpu.upstream import ExportError
from lightning_tpu.upstream.syntax import Import, imports_in, names_read, top_level_imports


@dataclass(frozen=True, eq=False)
class _Piece:
    """A statement that is kept or dropped whole, with the comments above it.

    Attributes:
        local: The names of its own module that it reads.
        imported: What it takes from other modules, as (module, name).
        attributes: What it mentions of named objects, as (object, attribute).
        owner: For an attribute of a ``threading.local``, the name of that class.

    """

    name: str | None
    lines: range
    local: frozenset[str]
    imported: frozenset[tuple[str, str]]
    attributes: frozenset[tuple[str, str]]
    owner: str | None = None


def shake(modules: Mapping[str, str], users: Iterable[str]) -> dict[str, str]:
    """The source of each of ``modules`` that is needed, by name. Unused imports are left for ruff to remove.

    ``users`` are the sources of the clone's files that may import from them.

    """
    kept: set[_Piece] = set()
    mentions: set[tuple[str, str]] = set()  # the attributes that the clone's code mentions
    wanted: set[tuple[str, str]] = set()
    for source in users:
        if modules.keys() & _imported_modules(source):
            for piece in _pieces(source):
                wanted |= piece.imported
                mentions |= piece.attributes

    def is_needed(module: str, piece: _Piece) -> bool:
        if piece.owner:
            instances = [other.name for other in _pieces(modules[module]) if piece.owner in other.local]
            is_mentioned = any((name, piece.name) in mentions for name in (piece.owner, *instances))
            return is_mentioned and (module, piece.owner) in wanted
        if piece.name:
            return (module, piece.name) in wanted
        # A statement that defines nothing goes with the definitions that it works on, or else with any
        names = piece.local & _defined(modules[module])
        return any((module, name) in wanted for name in names or _defined(modules[module]))

    while found := [
        (module, piece)
        for module in sorted({module for module, _ in wanted} & modules.keys())
        for piece in _pieces(modules[module])
        if piece not in kept and is_needed(module, piece)
    ]:
        for module, piece in found:
            kept.add(piece)
            mentions |= piece.attributes
            wanted |= piece.imported | {(module, name) for name in piece.local & _defined(modules[module])}

    for module, name in sorted(wanted):
        if module in modules and name not in _defined(modules[module]) and f"{module}.{name}" not in modules:
            raise ExportError(f"{module} does not define `{name}`. Import it from the module that does.")
    return {
        module: _without(source, [piece for piece in _pieces(source) if piece not in kept])
        for module, source in modules.items()
        if any(other == module for other, _ in wanted) and kept.intersection(_pieces(source))
    }


def _without(source: str, pieces: list[_Piece]) -> str:
    dropped = {number for piece in pieces for number in piece.lines}
    return "".join(line for number, line in enumerate(source.splitlines(keepends=True)) if number not in dropped)


@functools.cache
def _imported_modules(source: str) -> set[str]:
    return {name for found in imports_in(ast.parse(source)) for name in (found.module, f"{found.module}.{found.name}")}


@functools.cache
def _defined(source: str) -> frozenset[str]:
    return frozenset(piece.name for piece in _pieces(source) if piece.name and not piece.owner)


@functools.cache
def _pieces(source: str) -> list[_Piece]:
    imports = {found.bound_name: found for found in top_level_imports(source)}
    pieces = []
    for node, lines in _with_lines(ast.parse(source).body, start=0):
        if _is_preamble(node):
            continue
        if isinstance(node, ast.ClassDef) and any(ast.unparse(base) == "threading.local" for base in node.bases):
            for item, its_lines in list(_with_lines(node.body, start=node.lineno)):
                if isinstance(item, ast.Assign | ast.AnnAssign):
                    pieces.append(_piece(item, its_lines, imports, owner=node.name))
                    node.body.remove(item)
        pieces.append(_piece(node, lines, imports))
    return pieces


def _with_lines(statements: list[ast.stmt], start: int) -> Iterator[tuple[ast.stmt, range]]:
    for node in statements:
        assert node.end_lineno is not None
        yield node, range(start, node.end_lineno)
        start = node.end_lineno


def _is_preamble(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.Import | ast.ImportFrom)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        or (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    )


def _piece(node: ast.stmt, lines: range, imports: dict[str, Import], owner: str | None = None) -> _Piece:
    local = names_read(node)
    bound = {name: imports[name] for name in local & imports.keys()}
    bound |= {found.bound_name: found for found in imports_in(node)}
    imported = {(found.module, found.name) for found in bound.values() if found.name}
    name = defined_name(node)
    attributes = {(name if base == "self" and name else base, attribute) for base, attribute in _mentions(node)}
    for base, attribute in attributes:
        if found := bound.get(base):  # perhaps a module
            imported.add((f"{found.module}.{found.name}".rstrip("."), attribute))
    return _Piece(name, lines, frozenset(local), frozenset(imported), frozenset(attributes), owner)


def _mentions(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """Finds ``name.attribute``, ``function(name, "attribute")`` and ``function(name, attribute=...)``."""
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
            yield part.value.id, part.attr
        elif isinstance(part, ast.Call) and part.args and isinstance(first := part.args[0], ast.Name):
            words = [*(getattr(item, "value", None) for item in part.args), *(item.arg for item in part.keywords)]
            yield from ((first.id, word) for word in words if isinstance(word, str))
