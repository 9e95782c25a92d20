"""Compares the code of upstream's functions with what we know, ignoring comments, docstrings, types and layout."""

import ast
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

KNOWN_FILE = Path(__file__).parent / "fingerprints.json"


@functools.cache
def known_fingerprints() -> dict[str, list[str]]:
    return json.loads(KNOWN_FILE.read_text())


def parse(path: Path) -> ast.Module:
    """Read a file of any of Lightning's three distributions as if it were ``lightning``'s."""
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    return ast.parse(
        source.replace("lightning_fabric", "lightning.fabric").replace("pytorch_lightning", "lightning.pytorch")
    )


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


def fingerprint(statements: list[ast.stmt]) -> str:
    return hashlib.sha256(repr(_shape(statements)).encode()).hexdigest()[:12]


def _shape(node: Any) -> Any:
    """Nested lists and tuples that are the same on every Python, which ``ast.dump`` is not."""
    if isinstance(node, list):
        return [_shape(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [
        (name, _shape(value))
        for name, value in ast.iter_fields(node)
        if value is not None and value != [] and name not in ("annotation", "returns")
    ]
    return (type(node).__name__, *fields)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
