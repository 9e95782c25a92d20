"""What a maintainer would object to in a work tree, to compare before and after a commit."""

import ast
import functools
import json
import re
import subprocess
from collections import Counter
from pathlib import Path

from lightning_tpu.upstream import SOURCE, ExportError
from lightning_tpu.upstream.clone import RUFF
from lightning_tpu.upstream.syntax import imports_in

_SETTERS = r"setattr|delattr|(\w+\.)*patch(\.object)?"


def findings(folder: Path, paths: list[str]) -> Counter[str]:
    """Unused code anywhere in the source, and lint and patches in these files."""
    paths = [path for path in paths if path.endswith(".py") and (folder / path).is_file()]
    sources = {path: (folder / path).read_text(encoding="utf-8") for path in paths if path.startswith(SOURCE)}
    patched = [f"{path} patches {target}" for path, source in sources.items() for target in patches(source)]
    return Counter([*(f"`{name}` is unused" for name in unused_names(folder)), *patched, *_lint(folder, paths)])


def unused_names(folder: Path) -> set[str]:
    """The functions, classes, variables and class attributes that no source file mentions but to define them."""
    defined, mentioned = set(), set()
    for path in (folder / SOURCE).rglob("*.py"):
        definitions, mentions = _names(path.read_text(encoding="utf-8"))
        defined |= definitions
        mentioned |= mentions
    return defined - mentioned - {"_fields_", "_device_types"}  # which ctypes and torch.distributed read


@functools.cache
def _names(source: str) -> tuple[set[str], set[str]]:
    defined: set[str] = set()
    mentioned: set[str] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef):
            # A base class may use the public members, as `Pickler` does `reducer_override`
            names = filter(None, map(_definition, node.body))
            defined.update(name for name in names if name.startswith("_") or not getattr(node, "bases", None))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            mentioned.add(node.id)
        elif isinstance(node, ast.Attribute):
            mentioned.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            mentioned.update(re.findall(r"\w+", node.value))  # as in `getattr`, or a quoted type
    return defined, mentioned


def _definition(node: ast.stmt) -> str | None:
    if any(ast.unparse(decorator) == "override" for decorator in getattr(node, "decorator_list", ())):
        return None
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    name = getattr(node, "name", None) or getattr(target, "id", "")
    return None if name.startswith("__") else name


def patches(source: str) -> list[str]:
    """The attributes of other libraries' modules and classes that this code sets."""
    tree = ast.parse(source)
    foreign = {found.bound_name for found in imports_in(tree) if found.module.partition(".")[0] != "lightning"}
    targets = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            targets.append(ast.unparse(node))
        elif isinstance(node, ast.Call) and node.args and re.fullmatch(_SETTERS, ast.unparse(node.func)):
            targets.append(ast.unparse(node.args[0]).strip("'"))
    return [target for target in targets if re.fullmatch(r"[\w.]+", target) and target.partition(".")[0] in foreign]


def _lint(folder: Path, paths: list[str]) -> list[str]:
    """With the clone's own rules."""
    if not paths:
        return []
    command = [RUFF, "check", "--no-cache", "--no-fix", "--exit-zero", "--output-format=json", *paths]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise ExportError(f"ruff failed in {folder}:\n{done.stderr}")
    return [
        f"{Path(found['filename']).relative_to(folder)}: {found['code']} {found['message']}"
        for found in json.loads(done.stdout)
    ]
