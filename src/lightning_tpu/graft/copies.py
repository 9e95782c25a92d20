"""A Lightning that has merged a fix holds the part of our new modules that it used. The other fixes need the whole."""

import ast
import importlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from lightning_tpu.catalog import EDITS, new_modules
from lightning_tpu.graft import fingerprint
from lightning_tpu.graft.loader import Spelling, lightning_modules


def is_part_of(theirs: ast.Module, ours: ast.Module) -> bool:
    """Whether ``theirs`` defines something, and nothing but what ``ours`` defines in the same way."""
    our_parts = [fingerprint.header_and_body(node) for node in _code(ours)]

    def is_ours(node: ast.stmt) -> bool:
        header, body = fingerprint.header_and_body(node)
        if isinstance(node, ast.ClassDef):  # an export may leave out attributes
            return any(header == other and all(item in whole for item in body) for other, whole in our_parts)
        return (header, body) in our_parts

    return bool(_code(theirs)) and all(map(is_ours, _code(theirs)))


def _code(module: ast.Module) -> list[ast.stmt]:
    return [
        node
        for node in module.body[ast.get_docstring(module) is not None :]
        if not isinstance(node, ast.Import | ast.ImportFrom)
        and not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    ]


def replace_copies(spelling: Spelling, folders: Mapping[str, Path]) -> None:
    """Puts our modules in the place of Lightning's copies, also for the modules that have imported from those."""
    names = []
    for path in sorted(new_modules()):
        package, _, rest = path.partition("/")
        is_there = package in folders and (folders[package] / rest).is_file()
        if is_there and is_part_of(fingerprint.parse(folders[package] / rest), fingerprint.parse(EDITS / path)):
            names.append(spelling.module_name(path))
    if not names:
        return
    sys.meta_path.insert(0, _Finder(spelling, frozenset(names)))

    copies = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    for name in copies:
        parent, _, child = name.rpartition(".")
        vars(sys.modules[parent]).pop(child, None)
    ours = {id(copy): importlib.import_module(name) for name, copy in copies.items()}
    values: dict[tuple[str, int], Any] = {
        (name, id(value)): vars(ours[id(copy)]).get(name, value)
        for copy in copies.values()
        for name, value in vars(copy).items()
        if not name.startswith("__")
    }
    for module in (*lightning_modules(), *copies.values()):
        for name, value in list(vars(module).items()):
            vars(module)[name] = ours.get(id(value)) or values.get((name, id(value)), value)


@dataclass(frozen=True)
class _Finder:
    spelling: Spelling
    names: frozenset[str]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return self.spelling.find_spec(name) if name in self.names else None
