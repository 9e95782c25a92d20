"""Rewrites a graph so that rank 0 can run it alone.

The other ranks add nothing to a reduction, which leaves a broadcast from rank 0 right, and give what rank 0 gives to a
gather.
"""

from typing import Any

from lightning_tpu.check import hlo

_COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")


def remove_collectives(module: Any) -> None:
    builder = hlo.Builder(module)
    for computation in module.computations:
        by_id = {instruction.id: instruction for instruction in computation.instructions}
        builder.made = []
        for instruction in computation.instructions:
            operands = [by_id[number] for number in instruction.operand_ids]
            if instruction.opcode in _COLLECTIVES and instruction.shape.element_type == hlo.TUPLE:
                pairs = zip(operands, instruction.shape.tuple_shapes, strict=True)
                builder.add("tuple", instruction.shape, [_resize(builder, *pair) for pair in pairs])
            elif instruction.opcode in _COLLECTIVES:
                _resize(builder, operands[0], instruction.shape)
            else:
                builder.made.append(instruction)
                continue
            builder.made[-1].id = instruction.id
        hlo.set_instructions(computation, builder.made)


def _resize(builder: hlo.Builder, operand: Any, shape: Any) -> Any:
    """Repeats or cuts it along the one dimension in which the shapes may differ."""
    old, new = list(operand.shape.dimensions), list(shape.dimensions)
    axis = next((axis for axis in range(len(old)) if old[axis] != new[axis]), None)
    if axis is None:
        return builder.add("copy", shape, [operand])
    if new[axis] < old[axis]:
        return builder.add("slice", shape, [operand], slice_dimensions=[{"limit": side, "stride": 1} for side in new])
    sides = [*old[:axis], new[axis] // old[axis], *old[axis:]]
    stacked = hlo.Shape(
        element_type=shape.element_type,
        dimensions=sides,
        is_dynamic_dimension=[False] * len(sides),
        layout={"minor_to_major": reversed(range(len(sides)))},
    )
    kept = [index for index in range(len(sides)) if index != axis]
    return builder.add("reshape", shape, [builder.add("broadcast", stacked, [operand], dimensions=kept)])
