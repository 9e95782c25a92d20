"""Finds which of our layers a member of Lightning's holds already, by undoing their exports from the outside in."""

import ast
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from lightning_tpu.graft.fingerprint import Hole, calls_original, fingerprint, header_and_body, shape


class Peeled(NamedTuple):
    """What one definition is made of.

    Attributes:
        held: The fixes whose layers are in it.
        replaced: The fixes whose layers lie beneath one that is in it and that calls no ``original``.
        is_known: Whether the rest, if there is any, is a version of Lightning's that we know.

    """

    held: frozenset[str] = frozenset()
    replaced: frozenset[str] = frozenset()
    is_known: bool = False


def wraps(definitions: list[ast.stmt]) -> bool:
    return any(calls_original(node) for definition in definitions for node in ast.walk(definition))


def peel(theirs: ast.stmt, layers: Mapping[str, ast.stmt], known: Collection[str]) -> Peeled:
    """``layers`` has our definitions by fix, lowest first, and ``known`` the fingerprints of Lightning's."""
    header, body = header_and_body(theirs)
    ours = {name: header_and_body(node) for name, node in layers.items()}
    order = list(ours)

    def beneath(statements: list[Any], held: frozenset[str]) -> Peeled:
        found = [Peeled(held, is_known=bool(held) and fingerprint(statements) in known)]
        for name in reversed(order):
            filled: list[tuple[Hole, list[Any]]] = []
            # Only the outermost layer's signature is left
            if name in held or not (held or ours[name][0] == header) or not _match(ours[name][1], statements, filled):
                continue
            if not filled:
                found.append(Peeled(held | {name}, frozenset(order[: order.index(name)]) - held, is_known=True))
            else:
                found += [beneath(inner, held | {name}) for inner in _bodies(*filled[0])]
        return max(found, key=lambda peeled: (peeled.is_known, len(peeled.held)))

    return beneath(body, frozenset())


def _bodies(hole: Hole, statements: list[Any]) -> list[list[Any]]:
    """The bodies that an export may have turned into these statements."""
    bodies = [statements, [*statements, shape(ast.Pass())]]
    if hole.assigned_to:
        bodies.append([*statements, shape(ast.Return(ast.Name(hole.assigned_to, ast.Load())))])
    if statements and statements[-1][0] == "Assign":
        bodies.append([*statements[:-1], ("Return", statements[-1][-1])])
    return bodies


def _match(ours: Any, theirs: Any, filled: list[tuple[Hole, list[Any]]]) -> bool:
    """Whether ``theirs`` is ``ours`` with its holes filled. Appends to ``filled`` what they are filled with."""
    if not isinstance(ours, list | tuple) or not isinstance(theirs, list | tuple):
        return ours == theirs
    for start, item in enumerate(ours):
        if isinstance(item, Hole):
            end = len(theirs) - len(ours[start + 1 :])
            filled.append((item, list(theirs[start:end])))
            rest = [*theirs[:start], *theirs[end:]]
            return end >= start and _match([*ours[:start], *ours[start + 1 :]], rest, filled)
    return len(ours) == len(theirs) and all(_match(a, b, filled) for a, b in zip(ours, theirs, strict=True))
