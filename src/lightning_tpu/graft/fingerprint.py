"""Compares the code of upstream's functions with what we know, ignoring comments, docstrings, types and layout."""

import ast
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

KNOWN_FILE = Path(__file__).parent / "fingerprints.json"
_ORIGINAL = object()  # stands for the statements that an export puts in place of an `original(...)` call


@functools.cache
def known_fingerprints() -> dict[str, list[str]]:
    return json.loads(KNOWN_FILE.read_text())


def parse(path: Path) -> ast.Module:
    """Parse a file of any of Lightning's three distributions as if it were ``lightning``'s."""
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    source = source.replace("lightning_fabric", "lightning.fabric").replace("pytorch_lightning", "lightning.pytorch")
    return ast.parse(source)


def definitions(module: ast.Module, name: str) -> list[ast.stmt]:
    """The statements that define ``Class.name`` or ``name``. A property with a setter has two."""
    owner, _, name = name.rpartition(".")
    body = module.body
    if owner:
        body = next((node.body for node in body if isinstance(node, ast.ClassDef) and node.name == owner), [])
    return [node for node in body if _defined_name(node) == name]


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign):
        return getattr(node.targets[0], "id", None)
    if isinstance(node, ast.AnnAssign):
        return getattr(node.target, "id", None)
    return getattr(node, "name", None)


def fingerprint(nodes: list[ast.stmt]) -> str:
    return hashlib.sha256(repr(_shape(nodes)).encode()).hexdigest()[:12]


def is_exported(ours: list[ast.stmt], theirs: list[ast.stmt]) -> bool:
    """Whether ``theirs`` is what an export of ``ours`` gives."""
    return _matches(_shape(ours), _shape(theirs))


def _shape(node: Any) -> Any:
    """Nested lists and tuples that are the same on every Python, which ``ast.dump`` is not."""
    if isinstance(node, list):
        return [_shape(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Expr | ast.Return | ast.Assign) and _calls_original(node.value):
        return _ORIGINAL
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "upstream":
        return _shape(ast.Name(node.attr, node.ctx))
    fields = [
        (name, _shape(value))
        for name, value in ast.iter_fields(node)
        if value is not None and value != [] and name not in ("annotation", "returns")
    ]
    return (type(node).__name__, *fields)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _calls_original(node: Any) -> bool:
    callee = node.func if isinstance(node, ast.Call) else None
    return isinstance(callee, ast.Call) and getattr(callee.func, "id", None) == "original"


def _matches(ours: Any, theirs: Any) -> bool:
    if not isinstance(ours, list | tuple) or not isinstance(theirs, list | tuple):
        return ours == theirs
    if _ORIGINAL in ours:
        before = ours.index(_ORIGINAL)
        after = len(ours) - before - 1
        return (
            len(theirs) >= len(ours)
            and _matches(ours[:before], theirs[:before])
            and _matches(ours[before + 1 :], theirs[len(theirs) - after :])
        )
    return len(ours) == len(theirs) and all(map(_matches, ours, theirs))
