"""Keeps each graph as torch_xla has made it, and gives the CPU one that it can run instead."""

import hashlib
import os
import sys
import traceback
from typing import Any

import torch_xla
import torch_xla.runtime as xr

from lightning_tpu.check import hlo
from lightning_tpu.check.records import Graph, Notice
from lightning_tpu.check.script.absent_ranks import remove_collectives
from lightning_tpu.check.script.hollow import hollow_out, is_heavy
from lightning_tpu.check.script.interception import intercept_compilations
from lightning_tpu.check.script.lines import describe, first_user_line
from lightning_tpu.check.script.timeline import timeline
from lightning_tpu.emulator import primitives


def install(_package: str) -> None:
    intercept_compilations(_record_or_end)
    primitives._release_gil_in_scalar_reads()  # a hollow graph needs it


def _record_or_end(graph: bytes) -> bytes:
    try:
        return _record(graph)
    except BaseException:  # it can't be raised through torch_xla
        timeline.records.write(Notice("error", f"A graph could not be recorded:\n{traceback.format_exc()}"))
        os._exit(1)


def _record(graph: bytes) -> bytes:
    module, digest = hlo.Module.FromString(graph), _digest(graph)
    if not (file := timeline.records.graph_file(digest)).exists():
        file.write_bytes(graph)
    is_replicated = torch_xla._XLAC._xla_get_replication_devices_count() > 0
    partitions = timeline.records.target.local_size if xr.is_spmd() else 1
    frames = {instruction.metadata.stack_frame_id for instruction in hlo.entry(module).instructions}
    lines = {str(frame): first_user_line(hlo.stack(module, frame), timeline.callers) for frame in frames}
    stack = ((frame.f_code.co_filename, line, "") for frame, line in traceback.walk_stack(sys._getframe()))
    timeline.add_graph(
        Graph(
            stage=timeline.stage,
            step=timeline.steps,
            digest=digest,
            replicas=timeline.records.target.world_size if is_replicated else 1,
            partitions=partitions,
            least_memory=hlo.least_memory(module, partitions),
            line=describe(first_user_line(stack, timeline.callers)),
            lines={frame: describe(line) for frame, line in lines.items() if line},
        )
    )
    remove_collectives(module)
    if is_heavy(module):
        _note_hollow_graphs()
        hollow_out(module, is_sharded=partitions > 1)
    return module.SerializeToString()


def _digest(graph: bytes) -> str:
    module: Any = hlo.Module.FromString(graph)
    module.ClearField("stack_frame_index")
    for computation in module.computations:
        for instruction in computation.instructions:
            instruction.ClearField("metadata")
    return hashlib.sha256(module.SerializeToString()).hexdigest()[:16]


def _note_hollow_graphs() -> None:
    if not timeline.is_hollow:
        timeline.is_hollow = True
        text = "Graphs too large for a CPU gave zeros, so shapes and branches that depend on their values may differ."
        timeline.records.write(Notice("note", text))
