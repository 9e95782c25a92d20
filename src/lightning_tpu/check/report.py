"""Prints the report."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lightning_tpu.table import print_table
from lightning_tpu.targets import GIB, Target

_MESSAGE_LENGTH = 600


def print_report(report: dict[str, Any], target: Target) -> None:
    noun = target.device_noun
    print(f"\nCheck for {target.name}: {_plural(target.world_size, noun)} of {_size(target.memory)}\n")
    header = ("Stage", "Steps", "Compiles", f"Memory per {noun}", "Compilations", "Graphs", "Reads", "Fallbacks")
    if report["stages"]:
        print_table(header, [_row(stage, target) for stage in report["stages"]])
    for stage in report["stages"]:
        if details := [*_refusals(stage, target), *_recompiling(stage), *_costs(stage)]:
            print(f"{stage['name']}:", textwrap.indent("\n".join(details), "  "), "", sep="\n")
    if report["stages"]:
        print("Graphs, reads and fallbacks are those of a steady step. Compile times are this machine's.")
    print(*report["notes"], report["verdict"], sep="\n")


def _row(stage: dict[str, Any], target: Target) -> tuple[str, ...]:
    graphs, step = stage["graphs"], stage["step"]
    statuses = Counter(graph["status"] for graph in graphs)
    problems = [f"{statuses[status]} {status}" for status in ("refused", "too large") if statuses[status]]
    seconds = [graph["compile_seconds"] for graph in graphs if graph["compile_seconds"] is not None]
    return (
        stage["name"],
        str(stage["steps"]),
        f"NO: {', '.join(problems)}" if problems else "unknown" if statuses["not compiled"] else "yes",
        f"at least {_size(stage['memory_bytes'])} of {_size(target.memory)}" if graphs else "-",
        f"{len(graphs)} in {sum(seconds):.1f} s" if seconds else str(len(graphs)),
        *(map(str, (step["graphs"], step["reads"], len(step["fallbacks"]))) if step and step["is_steady"] else "---"),
    )


def _refusals(stage: dict[str, Any], target: Target) -> Iterator[str]:
    seen = set()
    for graph in stage["graphs"]:
        if graph["status"] == "refused":
            heading = "Refused"
        elif graph["status"] == "too large":
            needed, available = _size(graph["memory_bytes"]), _size(target.memory)
            heading = f"Too large, with at least {needed} for a {target.device_noun} of {available}"
        else:
            continue
        if (heading, graph["line"]) not in seen:
            seen.add((heading, graph["line"]))
            yield f"{heading}: " + (graph["line"] or f"a graph after {_plural(graph['after_steps'], 'step')}")
            if graph["message"]:
                yield "  " + textwrap.shorten(graph["message"].partition("\n\n")[0], _MESSAGE_LENGTH)


def _recompiling(stage: dict[str, Any]) -> Iterator[str]:
    if found := stage["recompiling"]:
        yield f"Keeps compiling, in {found['steps']} of {found['of_steps']} steps after the warm-up:"
        for entry in found["lines"]:
            shapes = ", ".join(map(str, entry["shapes"]))
            yield f"  {entry['line']}: {f'dynamic shape {shapes}' if shapes else 'a constant or an operation changes'}"
        if any(entry["shapes"] for entry in found["lines"]):
            yield "  Pad to a few fixed sizes, and mask instead of selecting."


def _costs(stage: dict[str, Any]) -> Iterator[str]:
    """A step that costs only what Lightning itself needs has nothing to explain."""
    lines = stage["step"]["lines"] if stage["step"] else []
    if any(entry["line"] for entry in lines):
        yield "In a steady step:" if stage["step"]["is_steady"] else "In the last step, since none was steady:"
        for entry in lines:
            counts = [_plural(entry[f"{kind}s"], kind) for kind in ("graph", "read") if entry[f"{kind}s"]]
            fallbacks = [f"CPU fallback {name}" for name in dict.fromkeys(entry["fallbacks"])]
            yield f"  {entry['line'] or 'Lightning, or its backward pass'}: {', '.join(counts + fallbacks)}"


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _size(size: int) -> str:
    return f"{size / GIB:.1f} GiB".replace(".0 ", " ") if size >= GIB else f"{max(size / 2**20, 0.1):.1f} MiB"
