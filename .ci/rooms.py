"""Checks the structure of ``src/lightning``: ``python .ci/rooms.py``, in the top folder.

Every file is in one room, and may import only what that room allows. A file that no room lists is in the core,
whatever its name.
"""

import ast
import graphlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lightning_tpu.graft.fingerprint import defined_name
from lightning_tpu.upstream.review import patches
from lightning_tpu.upstream.syntax import imports_in

SOURCE = Path("src/lightning")
GRAFTING = {f"lightning_tpu.graft.{name}" for name in ("Amend", "original", "removed")}
COUNTERS = ("RemovableHandle.next_id",)  # state that comes back from the workers, where no code changes


class Room(NamedTuple):
    """All names are those of modules and packages, without ``lightning.``. The longest that fits decides a room."""

    holds: tuple[str, ...]
    uses: tuple[str, ...] = ()  # other rooms, beside the core
    doors: tuple[str, ...] = ()  # single modules or names of further rooms


def in_both(*names: str) -> tuple[str, ...]:
    return tuple(f"{package}.{name}" for package in ("fabric", "pytorch") for name in names)


ROOMS = {
    "core": Room(holds=()),
    "rank": Room(
        holds=(
            *(f"fabric.utilities.{name}" for name in ("rank_context", "patching", "patches", "kernels", "slowness")),
            *(f"fabric.utilities.{name}" for name in ("backward_sync", "buffers", "gradients")),
            "pytorch.utilities.plain_backward",
        )
    ),
    "launcher": Room(holds=in_both("strategies.launchers.supervised"), uses=("rank",)),
    # In an export, Lightning imports its plugins before its strategies, so these can't import the launcher
    "xla": Room(
        holds=(
            "torch_xla",
            *in_both("accelerators.xla", "plugins.precision.xla"),
            "fabric.utilities.xla",
            "fabric.plugins.environments.xla",
            "fabric.plugins.io.xla",
        ),
        uses=("rank",),
    ),
    "xla strategies": Room(
        holds=(
            *in_both("strategies.xla", "strategies.single_xla", "strategies.xla_spmd"),
            *in_both("strategies.launchers.xla", "strategies.launchers.xla_spmd"),
            "fabric.strategies.xla_fsdp",
            "fabric.strategies.launchers.xla_script",
            "fabric.utilities.xla.backend",
            "fabric.utilities.xla.ranks",
            "fabric.utilities.xla.two_ranks.copying",
            "fabric.utilities.xla.two_ranks.siblings",
            "pytorch.utilities.xla",
        ),
        uses=("rank", "launcher", "xla"),
    ),
    "torchtpu": Room(
        holds=(
            "torch_tpu",
            "fabric.utilities.torchtpu",
            *in_both("accelerators.torchtpu", "strategies.launchers.torchtpu", "strategies.single_torchtpu"),
            *in_both("strategies.torchtpu", "strategies.torchtpu_ddp", "strategies.torchtpu_model_parallel"),
        ),
        uses=("rank", "launcher"),
        doors=("fabric.accelerators.xla",),  # to tell whether both runtimes are installed
    ),
    # These choose the accelerator and the strategy, and so must name them
    "connectors": Room(
        holds=("fabric.connector", "pytorch.trainer.connectors.accelerator_connector", "pytorch.trainer.setup"),
        doors=(
            *in_both("accelerators.torchtpu", "strategies.single_torchtpu"),
            *in_both("strategies.torchtpu", "strategies.torchtpu_model_parallel"),
            "fabric.utilities.torchtpu.choice",
            "pytorch.accelerators.XLAAccelerator",
        ),
    ),
    # A script calls these functions itself, so they have no strategy to ask
    "functions": Room(
        holds=("fabric.utilities.seed", "fabric.utilities.throughput", "pytorch.utilities.grads"),
        doors=("fabric.utilities.xla.device", "fabric.utilities.xla.norms", "fabric.utilities.torchtpu.runtime"),
    ),
}
OPEN_TO_ALL = ("core", "connectors", "functions")


def is_in(name: str, place: str) -> bool:
    return f"{name}.".startswith(f"{place}.")


def room_of(name: str) -> str:
    fitting = [(len(place), room) for room in ROOMS for place in ROOMS[room].holds if is_in(name, place)]
    is_class_of_xla = name.startswith(("fabric.", "pytorch.")) and "XLA" in name  # as a package offers it
    return max(fitting)[1] if fitting else "xla" if is_class_of_xla else "core"


def imported_names(module: str, tree: ast.Module) -> set[str]:
    names = {f"{found.module}.{found.name}".rstrip(".") for found in imports_in(tree)}
    names = {name.removeprefix("lightning.") for name in names}
    return {name for name in names if not is_in(name, module)}  # an edit imports the file that it edits


def problems_of(module: str, tree: ast.Module) -> Iterator[str]:
    name, room = room_of(module), ROOMS[room_of(module)]
    for other in sorted(imported_names(module, tree)):
        if room_of(other) not in (name, *OPEN_TO_ALL, *room.uses) and not any(is_in(other, it) for it in room.doors):
            yield f'is in the room "{name}", and may not import {other} of the room "{room_of(other)}"'
        if is_in(module, "fabric") and is_in(other, "pytorch"):
            yield f"may not import {other}: Fabric is also installed without the Trainer"
        if is_in(other, "lightning_tpu") and other not in GRAFTING:
            yield f"may not import {other}: an export must run without lightning_tpu"
    if any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree)):
        yield "has a relative import, which an edit can't have"
    if re.search(r"[a-z0-9]__[a-z]", module):
        yield "is a further edit of one file: all edits of a file stand at that file's path"
    for scope in (node for node in ast.walk(tree) if isinstance(node, ast.Module | ast.ClassDef)):
        names = Counter(defined_name(node) for node in scope.body if not is_setter(node))
        yield from (f"defines `{twice}` twice" for twice, count in names.items() if twice and count > 1)
    if "patches" not in module.split("."):
        targets = [target for target in patches(ast.unparse(tree)) if target not in COUNTERS]
        yield from (f"patches {target} outside a `patches` folder" for target in targets)


def is_setter(node: ast.stmt) -> bool:
    return any(ast.unparse(decorator).endswith(".setter") for decorator in getattr(node, "decorator_list", ()))


def circle(trees: dict[str, ast.Module]) -> list[str]:
    """Imports inside functions and those for types count too."""
    graph = {
        module: {other for name in imported_names(module, tree) for other in (name, name.rpartition(".")[0])}
        for module, tree in trees.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return [f"These modules import each other in a circle: {' <- '.join(error.args[1])}"]
    return []


def main() -> int:
    files = {".".join(file.relative_to(SOURCE).with_suffix("").parts): file for file in sorted(SOURCE.rglob("*.py"))}
    trees = {module: ast.parse(file.read_text(encoding="utf-8")) for module, file in files.items()}
    problems = [f"{files[module]} {text}" for module, tree in trees.items() for text in problems_of(module, tree)]
    problems += circle(trees)
    print("\n".join(problems) or f"The rooms hold, in {len(files)} files.")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
