"""Compares the code of upstream's functions with what we know, ignoring comments, docstrings, types and layout."""

import ast
import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KNOWN_FILE = Path(__file__).parent / "fingerprints.json"


@dataclass(frozen=True)
class Hole:
    """An ``original(...)`` statement, in whose place an export puts the body that lies beneath."""

    assigned_to: str = ""


@functools.cache
def known_fingerprints() -> dict[str, list[str]]:
    return json.loads(KNOWN_FILE.read_text())


def read(path: Path) -> str:
    """Read a file of any of Lightning's three distributions as if it were ``lightning``'s."""
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    return source.replace("lightning_fabric", "lightning.fabric").replace("pytorch_lightning", "lightning.pytorch")


def parse(path: Path) -> ast.Module:
    return ast.parse(read(path))


def definitions(module: ast.Module, name: str) -> list[ast.stmt]:
    """The statements that define ``Class.name`` or ``name``. A property with a setter has two."""
    owner, _, name = name.rpartition(".")
    body = module.body
    if owner:
        body = next((node.body for node in body if isinstance(node, ast.ClassDef) and node.name == owner), [])
    return [node for node in body if defined_name(node) == name]


def defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign):
        return getattr(node.targets[0], "id", None)
    if isinstance(node, ast.AnnAssign):
        return getattr(node.target, "id", None)
    return getattr(node, "name", None)


def fingerprint(code: Any) -> str:
    """Takes nodes, or their shape."""
    return hashlib.sha256(repr(shape(code)).encode()).hexdigest()[:12]


def shape(node: Any) -> Any:
    """Nested lists and tuples that are the same on every Python, which ``ast.dump`` is not."""
    if isinstance(node, list):
        return [shape(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Expr | ast.Return | ast.Assign) and calls_original(node.value):
        return Hole(defined_name(node) or "")
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "upstream":
        return shape(ast.Name(node.attr, node.ctx))
    fields = [
        (name, shape(value))
        for name, value in ast.iter_fields(node)
        if value is not None and value != [] and name not in ("annotation", "returns")
    ]
    return (type(node).__name__, *fields)


def header_and_body(node: ast.stmt) -> tuple[Any, list[Any]]:
    """The shapes of a definition's two parts. A variable is all body."""
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return None, [shape(node)]
    kind, *fields = shape(node)
    return (kind, *(field for field in fields if field[0] != "body")), shape(node.body)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def calls_original(node: Any) -> bool:
    callee = node.func if isinstance(node, ast.Call) else None
    return isinstance(callee, ast.Call) and getattr(callee.func, "id", None) == "original"
