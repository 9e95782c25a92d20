"""The fields of XLA's protobuf messages that the check uses. protobuf carries all others along unread."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# message: {field: (number, type)}, where `*` marks a repeated field
_SCHEMA = {
    "Layout": {"minor_to_major": (1, "*int64")},
    "Shape": {
        "element_type": (2, "int32"),
        "dimensions": (3, "*int64"),
        "tuple_shapes": (4, "*Shape"),
        "layout": (5, "Layout"),
        "is_dynamic_dimension": (6, "*bool"),
    },
    "Metadata": {"op_type": (1, "string"), "stack_frame_id": (15, "int32")},
    "Range": {"start": (1, "int64"), "limit": (2, "int64"), "stride": (3, "int64")},
    "Sharding": {
        "tile_assignment_dimensions": (3, "*int64"),
        "tuple_shardings": (5, "*Sharding"),
    },
    "Instruction": {
        "name": (1, "string"),
        "opcode": (2, "string"),
        "shape": (3, "Shape"),
        "metadata": (7, "Metadata"),
        "parameter_number": (9, "int64"),
        "dimensions": (14, "*int64"),
        "slice_dimensions": (17, "*Range"),
        "custom_call_target": (28, "string"),
        "id": (35, "int64"),
        "operand_ids": (36, "*int64"),
        "called_computation_ids": (38, "*int64"),
        "sharding": (40, "Sharding"),
        "custom_call_has_side_effect": (65, "bool"),
        "custom_call_api_version": (77, "int32"),
    },
    "Signature": {"parameters": (1, "*Shape"), "result": (2, "Shape"), "parameter_names": (3, "*string")},
    "Computation": {
        "instructions": (2, "*Instruction"),
        "program_shape": (4, "Signature"),
        "id": (5, "int64"),
        "root_id": (6, "int64"),
    },
    "Donor": {"parameter_number": (1, "int64"), "parameter_shape_index": (2, "*int64")},
    "Donors": {"entries": (1, "*Donor")},
    "Location": {"file_name_id": (1, "int32"), "function_name_id": (2, "int32"), "line": (3, "int32")},
    "Frame": {"file_location_id": (1, "int32"), "parent_frame_id": (2, "int32")},
    "Frames": {
        "file_names": (1, "*string"),
        "function_names": (2, "*string"),
        "file_locations": (3, "*Location"),
        "stack_frames": (4, "*Frame"),
    },
    "Module": {
        "computations": (3, "*Computation"),
        "host_program_shape": (4, "Signature"),
        "entry_computation_id": (6, "int64"),
        "stack_frame_index": (17, "Frames"),
        "buffer_donor": (18, "Donors"),
    },
    "Replicas": {"replica_device_ids": (1, "*int64")},
    "Assignment": {
        "replica_count": (1, "int32"),
        "computation_count": (2, "int32"),
        "computation_devices": (3, "*Replicas"),
    },
    "BuildOptions": {
        "device_ordinal": (1, "int64"),
        "num_replicas": (4, "int64"),
        "num_partitions": (5, "int64"),
        "use_spmd_partitioning": (6, "bool"),
        "device_assignment": (9, "Assignment"),
        "allow_spmd_sharding_propagation_to_output": (12, "*bool"),
    },
    "CompileOptions": {"executable_build_options": (3, "BuildOptions")},
}
TUPLE = 13
# By XLA's number for the type. The others take at most a byte.
_ITEM_SIZES = {3: 2, 4: 4, 5: 8, 7: 2, 8: 4, 9: 8, 10: 2, 11: 4, 12: 8, 15: 8, 16: 2, 18: 16}


def _message_classes(*names: str) -> list[Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="hlo.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.removeprefix("*")
            typing = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            )
            label = field_type.LABEL_OPTIONAL if kind == declared else field_type.LABEL_REPEATED
            message.field.add(name=name, number=number, label=label, **typing)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Module, Instruction, Shape, CompileOptions = _message_classes("Module", "Instruction", "Shape", "CompileOptions")


def entry(module: Any) -> Any:
    """Its instructions come after their operands."""
    return next(computation for computation in module.computations if computation.id == module.entry_computation_id)


def size(shape: Any, sharding: Any = None) -> int:
    """In bytes, without the padding that a TPU adds. With a sharding, those of one device."""
    if shape.element_type == TUPLE:
        return sum(map(size, shape.tuple_shapes, _of_elements(sharding)))
    cuts = itertools.chain(sharding.tile_assignment_dimensions if sharding else (), itertools.repeat(1))
    sides = (math.ceil(side / parts) for side, parts in zip(shape.dimensions, cuts, strict=False))
    return math.prod(sides) * _ITEM_SIZES.get(shape.element_type, 1)


def _of_elements(sharding: Any) -> Iterator[Any]:
    return itertools.chain(sharding.tuple_shardings if sharding else (), itertools.repeat(None))


def least_memory(module: Any, partitions: int = 1) -> int:
    """What the graph's inputs and outputs take on a device, if every input that it may overwrite is reused."""
    by_id = {each.id: each for each in entry(module).instructions}

    def sizes(each: Any) -> list[int]:
        sharding = each.sharding if partitions > 1 else None
        if each.shape.element_type == TUPLE:
            return list(map(size, each.shape.tuple_shapes, _of_elements(sharding)))
        return [size(each.shape, sharding)]

    inputs = {each.parameter_number: sizes(each) for each in by_id.values() if each.opcode == "parameter"}
    donors = module.buffer_donor.entries
    donated = sum(inputs[each.parameter_number][next(iter(each.parameter_shape_index), 0)] for each in donors)
    root = by_id[entry(module).root_id]
    results = [by_id[number] for number in root.operand_ids] if root.opcode == "tuple" else [root]
    # The compiler may split a result that has no sharding
    outputs = sum(sum(sizes(each)) // (1 if each.HasField("sharding") else partitions) for each in results)
    return sum(map(sum, inputs.values())) + max(0, outputs - donated)


def stack(module: Any, frame_id: int) -> Iterator[tuple[str, int, str]]:
    """The file, line and function of each Python frame that has traced an instruction, from the innermost."""
    index = module.stack_frame_index
    while frame_id:
        frame = index.stack_frames[frame_id - 1]
        place = index.file_locations[frame.file_location_id - 1]
        yield index.file_names[place.file_name_id - 1], place.line, index.function_names[place.function_name_id - 1]
        frame_id = frame.parent_frame_id


def set_instructions(computation: Any, instructions: list[Any]) -> None:
    copies = [Instruction.FromString(instruction.SerializeToString()) for instruction in instructions]
    del computation.instructions[:]
    computation.instructions.extend(copies)


class Builder:
    """Makes instructions whose names and numbers are new to a module."""

    def __init__(self, module: Any) -> None:
        self._last_id = max(each.id for computation in module.computations for each in computation.instructions)
        self._last_id += len(module.computations)
        self.made: list[Any] = []

    def add(self, opcode: str, shape: Any, operands: list[Any], **fields: Any) -> Any:
        self._last_id += 1
        fields.update(id=self._last_id, name=f"added.{self._last_id}", operand_ids=[each.id for each in operands])
        self.made.append(Instruction(opcode=opcode, shape=shape, **fields))
        return self.made[-1]
