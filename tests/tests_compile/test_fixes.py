"""The graphs of the fixes, on the real compiler. Those of eight ranks serve every slice that has eight."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

from lightning_tpu.check import hlo
from lightning_tpu.check.command import make_report
from lightning_tpu.check.compiler import find_library
from lightning_tpu.check.recording import record
from lightning_tpu.check.records import Records
from lightning_tpu.targets import Target
from tests_tooling.check_helpers import _overlay  # noqa: F401

pytestmark = pytest.mark.usefixtures("_overlay")

WORKLOADS = {
    "v5e-8": "precisions metrics gradients line_search predictions collectives fabric fsdp one_device",
    "v4-16": "gradients predictions",  # two hosts, which share no memory
}


@pytest.fixture(scope="module", params=WORKLOADS)
def recording(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("recording")
    (scratch / "records").mkdir()
    command = [sys.executable, str(Path(__file__).with_name("workloads.py")), *WORKLOADS[request.param].split()]
    recording = record(Records(scratch / "records", Target.parse(request.param), 2), command, scratch, print)
    assert (recording.status, recording.notices) == (0, [])
    return recording


def test_the_graphs_hold_the_real_collectives(recording):
    files = {recording.records.graph_file(graph.digest) for graph in recording.graphs if graph.replicas == 8}
    entries = [hlo.entry(hlo.Module.FromString(file.read_bytes())) for file in files]
    opcodes = {instruction.opcode for entry in entries for instruction in entry.instructions}
    has_fsdp = "fsdp" in WORKLOADS[recording.records.target.name]
    assert opcodes >= ({"all-reduce", "all-gather", "reduce-scatter"} if has_fsdp else {"all-reduce"})
    assert "custom-call" not in opcodes


@pytest.mark.parametrize("name", ["v3-8", "v4-16", "v5e-8", "v6e-8"])
def test_every_graph_compiles(recording, name):
    records = dataclasses.replace(recording.records, target=Target.parse(name))
    report = make_report(dataclasses.replace(recording, records=records), find_library())
    graphs = [{**graph, "stage": stage["name"]} for stage in report["stages"] for graph in stage["graphs"]]
    assert len(graphs) > 20
    failures = [graph for graph in graphs if graph["status"] != "compiled"]
    assert not failures, json.dumps(failures, indent=2)
