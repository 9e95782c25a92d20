"""Finds the user's line behind a refused graph, and behind graphs that keep changing."""

import bisect
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lightning_tpu.check import hlo
from lightning_tpu.check.compiler import Compiler
from lightning_tpu.check.records import Graph, Records

_SEARCH_TIME = 120  # seconds


class Change(NamedTuple):
    """``shape`` is ``None`` where the shapes are as before, and a constant or an operation is not."""

    line: str
    shape: list[int] | None


def line_of_refusal(graph: Graph, file: Path, compiler: Compiler) -> str:
    """Bisects for the first instruction with which the graph is refused: few messages name one, and no abort does."""
    data, part = file.read_bytes(), file.with_suffix(".part")
    instructions = hlo.entry(hlo.Module.FromString(data)).instructions
    deadline = time.monotonic() + _SEARCH_TIME

    def is_refused(last: int) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        part.write_bytes(_beginning(data, last))
        result = compiler.compile(part, graph.replicas, graph.partitions)
        return bool(result.message) and not result.is_out_of_memory

    try:
        culprit = bisect.bisect_left(range(len(instructions) - 1), True, key=is_refused)
    except TimeoutError:
        return graph.line
    return _lines(graph, instructions)[instructions[culprit].id] or graph.line


def _beginning(data: bytes, last: int) -> bytes:
    """The graph up to an instruction, with all values that it has not used yet as its results."""
    module = hlo.Module.FromString(data)
    entry, builder = hlo.entry(module), hlo.Builder(module)
    kept = entry.instructions[: last + 1]
    used = {number for instruction in kept for number in instruction.operand_ids}
    results = [instruction for instruction in kept if instruction.id not in used]
    shape = hlo.Shape(element_type=hlo.TUPLE, tuple_shapes=[result.shape for result in results])
    entry.root_id = builder.add("tuple", shape, results).id
    parameters = [instruction for instruction in kept if instruction.opcode == "parameter"]
    for number, parameter in enumerate(parameters):
        parameter.parameter_number = number
    names, shapes = [each.name for each in parameters], [each.shape for each in parameters]
    for signature in (entry.program_shape, module.host_program_shape):
        signature.CopyFrom(type(signature)(parameters=shapes, parameter_names=names, result=shape))
    hlo.set_instructions(entry, [*kept, *builder.made])
    module.ClearField("buffer_donor")
    return module.SerializeToString()


def changes(graphs: list[Graph], records: Records) -> Iterator[Change | None]:
    """For each graph, what first sets it apart from all before it. A new shape of an input is the likeliest cause."""
    shapes: set[tuple] = set()
    operations: set[tuple] = set()
    for graph in graphs:
        module = hlo.Module.FromString(records.graph_file(graph.digest).read_bytes())
        instructions = hlo.entry(module).instructions
        lines = _lines(graph, instructions)
        traced = [(lines[each.id], each) for each in instructions if lines[each.id]]
        traced.sort(key=lambda pair: pair[1].opcode != "parameter")
        own_shapes = [(line, tuple(each.shape.dimensions)) for line, each in traced]
        own_operations = [(line, _operation(each)) for line, each in traced]
        found = [Change(line, list(shape)) for line, shape in own_shapes if (line, shape) not in shapes]
        found += [Change(line, None) for line, operation in own_operations if (line, operation) not in operations]
        yield found[0] if found else None
        shapes.update(own_shapes)
        operations.update(own_operations)


def _operation(instruction: Any) -> bytes:
    """All but its place in the graph."""
    bare = hlo.Instruction.FromString(instruction.SerializeToString())
    for name in ("name", "id", "operand_ids", "called_computation_ids", "parameter_number", "metadata"):
        bare.ClearField(name)
    return bare.SerializeToString()


def _lines(graph: Graph, instructions: Any) -> dict[int, str]:
    """By id. An input that Lightning has sent to the device gets the first line that uses it."""
    lines = {each.id: graph.lines.get(str(each.metadata.stack_frame_id), "") for each in instructions}
    inputs = {each.id for each in instructions if each.opcode == "parameter"}
    for instruction in instructions:
        for number in inputs.intersection(instruction.operand_ids):
            lines[number] = lines[number] or lines[instruction.id]
    return lines
