import json
import re
import sys
from pathlib import Path

import pytest

from lightning_tpu.backend import XLA, installed_backend
from lightning_tpu.emulator.topology import Topology
from support.commands import CLI, ROOT, run
from tests_pytorch.helpers.xla import read_rows

SCRIPT = Path(__file__).with_name("pod_job.py")
ON_XLA = installed_backend() == XLA


def run_pod(job, *options, topology="2x1x2", status=0):
    topology = Topology.parse(topology).for_installed_backend().name
    options = [*["--permute-ranks"] * ON_XLA, *options]
    command = [CLI, "emulate", topology, *options, "--", sys.executable, SCRIPT, job]
    output = run(*command, status=status, timeout=100, PYTHONPATH=str(ROOT / "tests"))
    return [json.loads(report) for report in re.findall(r"REPORT (\{.*\})", output)]


@pytest.mark.stock("has ended, while others wait|not found: .*temp.ckpt|hangs")
@pytest.mark.time_limit(150)
@pytest.mark.emulated
@pytest.mark.parametrize(
    ("topology", "own_disks"), [("2x1x2", True), pytest.param("v4-16", False, marks=pytest.mark.slow)]
)
def test_every_stage_on_two_hosts(topology, own_disks, tmp_path):
    first, second = run_pod("stages", *(["--host-dirs", "."] if own_disks else []), topology=topology)
    assert first == second
    assert (first["resumed_step"], first["rank"], first["predictions"]) == (6, 0, list(range(37)))

    disk = tmp_path / f"host-{int(ON_XLA)}" if own_disks else tmp_path  # that of rank 0
    files = sorted(path.relative_to(disk).as_posix() for path in tmp_path.rglob("*") if path.is_file())
    logs = [f"lightning_logs/version_0/{name}" for name in ("hparams.yaml", "metrics.csv")]
    assert files == ["batches.txt", "checkpoints/epoch=2-rank=0.0.ckpt", "checkpoints/last.ckpt", *logs, "written.json"]
    assert [row["epoch"] for row in read_rows(disk / logs[1]) if row["val_loss"]] == ["0", "1", "2"]
    assert json.loads((disk / "written.json").read_text()) == list(range(37))
    batches = [f"{index} {list(range(37))[3 * index : 3 * index + 3]}" for index in range(13)]
    assert (disk / "batches.txt").read_text().splitlines() == batches


@pytest.mark.emulated
def test_failure_of_one_host_ends_the_other_with_a_message():
    errors = sorted(report["error"] for report in run_pod("failure"))
    cause = "Rank [23] has ended, while others wait for it" if ON_XLA else "Connection (closed|reset)"
    assert re.match(f"RuntimeError: .*{cause}", errors[0])
    assert errors[1] == "ValueError: rank 3 fails"


@pytest.mark.emulated
def test_sigterm_to_one_host_stops_all_at_one_step(tmp_path):
    first, second = run_pod("preemption")
    assert first == second
    assert (first["error"], first["saved_step"]) == ("SIGTERMException: ", first["step"])
