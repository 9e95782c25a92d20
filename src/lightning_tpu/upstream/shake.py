"""Cuts the modules that only we have down to what the rest of a clone uses."""

import ast
import functools
from collections.abc import Iterable, Mapping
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

    """

    name: str | None
    lines: range
    local: frozenset[str]
    imported: frozenset[tuple[str, str]]


def shake(modules: Mapping[str, str], users: Iterable[str]) -> dict[str, str]:
    """The source of each of ``modules`` that is needed, by name. Unused imports are left for ruff to remove.

    ``users`` are the sources of the clone's files that may import from them.

    """
    kept: set[_Piece] = set()
    wanted: set[tuple[str, str]] = set()
    for source in users:
        if modules.keys() & _imported_modules(source):
            wanted = wanted.union(*(piece.imported for piece in _pieces(source)))

    def is_needed(module: str, piece: _Piece) -> bool:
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
    return frozenset(piece.name for piece in _pieces(source) if piece.name)


@functools.cache
def _pieces(source: str) -> list[_Piece]:
    imports = {found.bound_name: found for found in top_level_imports(source)}
    pieces, start = [], 0
    for node in ast.parse(source).body:
        assert node.end_lineno is not None
        if not _is_preamble(node):
            pieces.append(_piece(node, range(start, node.end_lineno), imports))
        start = node.end_lineno
    return pieces


def _is_preamble(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.Import | ast.ImportFrom)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        or (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    )


def _piece(node: ast.stmt, lines: range, imports: dict[str, Import]) -> _Piece:
    local = names_read(node)
    bound = {name: imports[name] for name in local & imports.keys()}
    bound |= {found.bound_name: found for found in imports_in(node)}
    imported = {(found.module, found.name) for found in bound.values() if found.name}
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and (found := bound.get(getattr(part.value, "id", ""))):  # perhaps a module
            imported.add((f"{found.module}.{found.name}".rstrip("."), part.attr))
    return _Piece(defined_name(node), lines, frozenset(local), frozenset(imported))
