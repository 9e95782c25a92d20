"""Turns a recording into the report, whose form is that of ``--json``."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from lightning_tpu.check import blame
from lightning_tpu.check.compiler import Compiler, Result
from lightning_tpu.check.recording import Recording
from lightning_tpu.check.records import Graph, Stage, Step

_WARM_UP = 2  # steps. The second has the optimizer's state as a further input.


def compile_graphs(recording: Recording, compiler: Compiler | None, say: Callable[[str], None]) -> list[dict[str, Any]]:
    """Describes each of the recording's graphs. One that comes up in several launches is compiled once."""
    distinct = {_key(graph): graph for graph in reversed(recording.graphs)}
    outcomes: dict[tuple, tuple[Result | None, str]] = dict.fromkeys(distinct, (None, ""))
    if compiler is not None:
        for number, (key, graph) in enumerate(reversed(distinct.items()), 1):
            say(f"Compiling graph {number} of {len(distinct)}")
            file = recording.records.graph_file(graph.digest)
            result, line = compiler.compile(file, graph.replicas, graph.partitions), ""
            if result.message and not result.is_out_of_memory:
                say(f"Graph {number} is refused. Looking for its line")
                line = blame.line_of_refusal(graph, file, compiler)
            outcomes[key] = result, line
    memory = recording.records.target.memory
    return [_describe(graph, *outcomes[_key(graph)], memory) for graph in recording.graphs]


def _key(graph: Graph) -> tuple:
    return graph.digest, graph.replicas, graph.partitions


def _describe(graph: Graph, result: Result | None, line: str, available: int) -> dict[str, Any]:
    # The compiler may accept a graph whose results alone are more than the device holds
    memory = max(graph.least_memory, result.memory if result else 0)
    if result and result.message and not result.is_out_of_memory:
        status = "refused"
    elif memory > available or (result and result.is_out_of_memory):
        status = "too large"
    else:
        status = "compiled" if result else "not compiled"
    return {
        "status": status,
        "after_steps": graph.step,
        "memory_bytes": memory,
        "compile_seconds": result.seconds if result else None,
        "message": result.message if result else "",
        "line": line or graph.line,
    }


def describe_stages(recording: Recording, graphs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """``graphs`` are the descriptions of the recording's."""
    names: Counter[str] = Counter()
    stages = []
    for stage in recording.stages:
        own = [described for graph, described in zip(recording.graphs, graphs, strict=True) if graph.stage == stage]
        steps = [step for step in recording.steps if step.stage == stage]
        names[stage.name] += 1
        stages.append({
            "name": stage.name if names[stage.name] == 1 else f"{stage.name} ({names[stage.name]})",
            "steps": len(steps),
            "graphs": own,
            "memory_bytes": max((graph["memory_bytes"] for graph in own), default=0),
            "step": _typical_step(steps),
            "recompiling": _recompiling(recording, stage, steps),
        })
    return stages


def _typical_step(steps: list[Step]) -> dict[str, Any] | None:
    """The steady step with the median count of costs, which leaves out what a logger does at times, or the last."""
    if not steps:
        return None
    steady = [step for step in steps if step.follows_step and step.number > _WARM_UP]
    costs = sorted((step.costs for step in steady), key=len)[(len(steady) - 1) // 2] if steady else steps[-1].costs
    by_line: dict[str, list[str]] = defaultdict(list)
    for kind, line in costs:
        by_line[line].append(kind)
    lines = [{"line": line, **_count(kinds)} for line, kinds in by_line.items()]
    return {"is_steady": bool(steady), **_count([kind for kind, _ in costs]), "lines": lines}


def _count(kinds: list[str]) -> dict[str, Any]:
    fallbacks = [kind for kind in kinds if kind not in ("graph", "read")]
    return {"graphs": kinds.count("graph"), "reads": kinds.count("read"), "fallbacks": fallbacks}


def _recompiling(recording: Recording, stage: Stage, steps: list[Step]) -> dict[str, Any] | None:
    """A single step that compiles late, such as a short last batch, is no pattern."""
    late = [step for step in steps if step.number > _WARM_UP]
    compiling = [step for step in late if step.compiled]
    if len(compiling) < 2:
        return None
    graphs = [graph for graph in recording.graphs if graph.stage == stage]
    changes = dict(zip((graph.digest for graph in graphs), blame.changes(graphs, recording.records), strict=True))
    shapes: dict[str, list[list[int]]] = {}
    for step in compiling:
        if change := next(filter(None, map(changes.get, step.compiled)), None):
            shapes.setdefault(change.line, []).extend([] if change.shape is None else [change.shape])
    lines = [{"line": line, "shapes": seen} for line, seen in shapes.items()]
    return {"steps": len(compiling), "of_steps": len(late), "lines": lines}
