"""Rewrites a graph that is too large for a CPU, so that its large results are zeros that take no time and no memory."""

import ctypes
import functools
import math
import mmap
from collections.abc import Sequence
from typing import Any

from lightning_tpu.check import hlo
from lightning_tpu.emulator import custom_call

# A graph is run as it is up to these. The first two are bytes.
_MOST_MEMORY, _MOST_TRAFFIC, _MOST_PRODUCTS = 2**30, 2**34, 5e10
_SMALL = 2**20  # bytes
_INT32 = 4  # XLA's number for the type


def is_heavy(module: Any) -> bool:
    instructions = hlo.entry(module).instructions
    counts = {instruction.id: math.prod(instruction.shape.dimensions) for instruction in instructions}
    # Exact for two matrices, and near enough for the rest
    products = sum(
        math.sqrt(math.prod(counts[number] for number in (instruction.id, *instruction.operand_ids)))
        for instruction in instructions
        if instruction.opcode in ("dot", "convolution")
    )
    traffic = sum(hlo.size(instruction.shape) for instruction in instructions)
    return hlo.least_memory(module) > _MOST_MEMORY or traffic > _MOST_TRAFFIC or products > _MOST_PRODUCTS


def hollow_out(module: Any, is_sharded: bool) -> None:
    """Results that depend on nothing large, such as counters, are still computed. Sharded zeros do take memory."""
    entry, builder = hlo.entry(module), hlo.Builder(module)
    by_id = {instruction.id: instruction for instruction in entry.instructions}
    costly: set[int] = set()
    for instruction in entry.instructions:
        if hlo.size(instruction.shape) > _SMALL or not costly.isdisjoint(instruction.operand_ids):
            costly.add(instruction.id)

    def zeros(result: Any) -> Any:
        shape = result.shape
        if is_sharded:
            return _sharded_zeros(builder, result)
        fields = {"custom_call_has_side_effect": True, "custom_call_api_version": custom_call.API_VERSION}
        return builder.add("custom-call", shape, [], custom_call_target=_clearing_call(hlo.size(shape)), **fields)

    root = by_id[entry.root_id]
    results = [zeros(by_id[number]) if number in costly else by_id[number] for number in root.operand_ids]
    entry.root_id = builder.add("tuple", root.shape, results).id
    entry.instructions.extend(builder.made)
    hlo.set_instructions(entry, _still_needed(entry))
    module.ClearField("buffer_donor")  # a result would be copied into the input that it replaces


def _sharded_zeros(builder: hlo.Builder, result: Any) -> Any:
    """XLA can't partition a call of ours. These come from counting to one."""
    one = hlo.Shape(element_type=_INT32, dimensions=[1], is_dynamic_dimension=[False], layout={"minor_to_major": [0]})
    zero = builder.add("iota", one, [], dimensions=[0])
    for opcode, kind in (("reshape", _INT32), ("convert", result.shape.element_type)):
        zero = builder.add(opcode, hlo.Shape(element_type=kind, layout={}), [zero])
    sharding = result.sharding if result.HasField("sharding") else None
    return builder.add("broadcast", result.shape, [zero], sharding=sharding)


def _still_needed(computation: Any) -> list[Any]:
    """The instructions that the root depends on, and all parameters."""
    needed, kept = {computation.root_id}, []
    for instruction in reversed(computation.instructions):
        if instruction.id in needed or instruction.opcode == "parameter":
            needed.update(instruction.operand_ids)
            kept.append(instruction)
    return kept[::-1]


@functools.cache
def _clearing_call(size: int) -> str:
    custom_call.register(f"zeros_{size}", functools.partial(_clear, size))
    return f"zeros_{size}"


def _clear(size: int, output: Any, _inputs: Sequence[int]) -> None:
    """Whole pages go back to the system, which shows them as zeros."""
    start = ctypes.cast(output, ctypes.c_void_p).value or 0
    head = min(-start % mmap.PAGESIZE, size)
    middle = (size - head) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.memset(start, 0, head)
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start + head), ctypes.c_size_t(middle), mmap.MADV_DONTNEED)
    ctypes.memset(start + head + middle, 0, size - head - middle)
