import multiprocessing
import os
import pickle
import sys
import time
from pathlib import Path

import pytest
import torch

from lightning_tpu.emulator import EmulatorError
from lightning_tpu.emulator.topology import Topology
from support.commands import CLI, run, run_script


def _save(_index, function):
    import torch_xla.runtime as xr

    Path(f"rank-{xr.global_ordinal()}").write_bytes(pickle.dumps(function()))


def spawn(function):
    """What ``function`` gives on each rank, under torch_xla's own launcher."""
    import torch_xla

    torch_xla.launch(_save, (function,), start_method="fork")
    return [pickle.loads(Path(f"rank-{rank}").read_bytes()) for rank in range(len(list(Path().glob("rank-*"))))]


SHAPES = {
    (1, 1, 1): ["v5e-1", "v5litepod-1", "v6e-1", "v6e-1 TPU"],
    (1, 4, 1): ["v4-8", "v5e-4", "v5p-8", "v6e-4", "V5LITEPOD-4"],
    (1, 4, 2): ["v2-8", "v3-8"],
    (1, 8, 1): ["v5e-8", "v5litepod-8", "v6e-8"],
    (2, 4, 1): ["v4-16", "v5p-16"],
    (4, 4, 1): ["v5litepod-16", "v6e-16"],
    (4, 4, 2): ["v2-32", "v3-32"],
    (1, 3, 5): ["3x5"],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_topologies(shape):
    assert {(its.hosts, its.processes, its.threads) for its in map(Topology.parse, SHAPES[shape])} == {shape}


FOUND = """
import lightning as L
print("ranks", L.Fabric().launch(lambda fabric: fabric.world_size))
"""


@pytest.mark.emulated
@pytest.mark.parametrize(("name", "ranks"), [("v6e-1", 1), ("v5litepod-4", 4)])
def test_lightning_finds_the_chips_of_a_named_tpu(name, ranks):
    assert f"ranks {ranks}" in run_script(FOUND, name)


UNLIKE = """
import torch, torch_xla, torch_xla.core.xla_model as xm

def add_up(rank):
    for _ in range(2):
        total = xm.all_reduce("sum", torch.ones(2 + rank).to("xla").sum())
        torch_xla.sync()
        print("total", total.item(), flush=True)

torch_xla.launch(add_up, start_method="fork")
"""


@pytest.mark.emulated
@pytest.mark.parametrize("is_strict", [False, True])
def test_a_collective_in_different_graphs_is_reported(is_strict):
    output = run_script(UNLIKE, "2x1", status=int(is_strict), LIGHTNING_TPU_STRICT_GRAPHS=str(int(is_strict)))
    assert "The ranks ran all_reduce(sum) of f32[] in different graphs" in output
    assert is_strict or (output.count("different graphs"), output.count("total 5.0")) == (1, 4)


def _identity():
    import torch_xla.runtime as xr

    return xr.local_ordinal(), xr.world_size(), os.getpid()


@pytest.mark.emulated("v3-8", permute_ranks=True)
def test_ranks_processes_and_threads():
    local_ranks, sizes, pids = zip(*spawn(_identity))
    assert (local_ranks, set(sizes), len(set(pids))) == ((7, 6, 5, 4, 3, 2, 1, 0), {8}, 4)
    assert pids[0] == pids[1]


def _collectives():
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    device, rank = torch_xla.device(), xr.global_ordinal()
    own = torch.tensor([rank + 1.0]).to(device)
    in_place = [own.clone(), own.to(torch.bfloat16), own.to(torch.int64), own > 3]
    xm.all_reduce("max", in_place)
    results = [
        *in_place,
        xm.all_reduce("sum", own),
        xm.all_reduce("mul", own, scale=0.5),
        xm.all_reduce("sum", own, groups=[[0, 3], [1, 2]]),
        xm.all_gather(own),
        xm.all_gather(own, pin_layout=False),
        xm.reduce_scatter("sum", torch.arange(4.0).to(device), 1.0, 0, 4),
    ]
    torch_xla.sync()
    return [result.tolist() for result in results], xm.rendezvous("tag", bytes(rank))


@pytest.mark.emulated
@pytest.mark.parametrize("use_bf16", ["0", "1"])
def test_collectives(use_bf16, monkeypatch):
    monkeypatch.setenv("XLA_USE_BF16", use_bf16)
    monkeypatch.delenv("LIGHTNING_TPU_STRICT_GRAPHS")  # torch_xla's own gather differs by rank
    for rank, (results, payloads) in enumerate(spawn(_collectives)):
        assert results == [[4], [4], [4], [True], [10], [12], [5], [1, 2, 3, 4], [1, 2, 3, 4], [4 * rank]]
        assert payloads == [bytes(size) for size in range(4)]


def _laziness():
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.debug.metrics as counters
    import torch_xla.runtime as xr

    own = torch.ones(1).to(torch_xla.device())
    if xr.global_ordinal() == 0:
        xm.all_reduce("max", own)  # never needed, so never run
    torch_xla.sync(wait=True)
    counters.clear_all()
    total = xm.all_reduce("sum", xm.all_reduce("sum", own * 2) + 1)
    before = counters.metric_data("ExecuteTime")
    torch_xla.sync(wait=True)
    return before, total.item(), counters.metric_data("ExecuteTime")[0]


@pytest.mark.emulated("2x1")
def test_collectives_are_lazy_and_in_the_graph():
    assert spawn(_laziness) == [(None, 10, 1)] * 2


def _mismatch():
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr

    with pytest.raises(EmulatorError, match="does not support the collective `all_to_all`"):
        xm.all_to_all(torch.ones(4).to(torch_xla.device()), 0, 0, 4)
    with pytest.raises(RuntimeError) as raised:
        xm.all_reduce("sum", torch.ones(2 if xr.global_ordinal() == 2 else 1).to(torch_xla.device())).cpu()
    return str(raised.value)


@pytest.mark.emulated
def test_mismatched_and_unsupported_collectives_say_so():
    for message in spawn(_mismatch):
        assert all(f"rank {rank}: all_reduce(sum) of f32[{2 if rank == 2 else 1}]" in message for rank in range(4))


def _mix_layouts():
    import torch_xla
    import torch_xla.core.xla_model as xm

    own = torch.ones(1).to(torch_xla.device())
    total = xm.all_reduce("sum", own, pin_layout=False)
    with pytest.raises(EmulatorError, match="mix of layout constrained"):
        xm.all_gather(own)
    torch_xla.sync()
    return xm.all_reduce("sum", total).item()


@pytest.mark.emulated("2x1")
def test_all_reduces_of_one_graph_must_agree_on_pinning():
    assert spawn(_mix_layouts) == [4, 4]


@pytest.mark.emulated("2x1")
def test_a_chip_is_busy_until_its_holder_has_ended():
    import torch_xla

    fork = multiprocessing.get_context("fork")
    holds = fork.Event()
    holder = fork.Process(target=lambda: (torch_xla.device(), holds.set(), time.sleep(600)))
    holder.start()
    holds.wait()
    for use in (torch_xla.device, lambda: spawn(_identity)):
        with pytest.raises(EmulatorError, match="chip 0: Device or resource busy"):
            use()
    holder.kill()
    holder.join()
    assert len(spawn(_identity)) == 2


def _place():
    return [os.environ[name] for name in ("TPU_VISIBLE_CHIPS", "TPU_PROCESS_PORT", "TPU_PROCESS_ADDRESSES")]


@pytest.mark.emulated("2x1")
def test_torch_xla_places_each_process_and_a_wrong_preset_is_refused(monkeypatch):
    assert spawn(_place) == [[str(rank), str(8476 + rank), "localhost:8476,localhost:8477"] for rank in range(2)]
    monkeypatch.setenv("TPU_PROCESS_PORT", "8471")
    with pytest.raises(EmulatorError, match="TPU_PROCESS_PORT=8471, which are not its place"):
        spawn(_place)


@pytest.mark.emulated
def test_unknown_build_is_refused(monkeypatch):
    from lightning_tpu.emulator import custom_call

    monkeypatch.setattr(custom_call, "version", lambda _: "3.1.0")
    with pytest.raises(EmulatorError, match=r"torch-xla 3\.1\.0 is installed\. Install torch-xla 2\.8 or 2\.9"):
        custom_call.entry_points.__wrapped__()


STOCK_SCRIPT = """
import os, sys, time
import lightning as L
from lightning.pytorch.demos.boring_classes import BoringModel

class Model(BoringModel):
    def on_train_start(self):
        print("training on", self.device, "with", self.trainer.strategy.__class__.__init__.__code__.co_filename)

L.Trainer(accelerator="tpu", devices=[3], fast_dev_run=True).fit(Model())
if os.fork() == 0:
    time.sleep(600)
sys.exit(7)
"""


@pytest.mark.emulated
def test_command_runs_stock_lightning_and_leaves_nothing(tmp_path):
    (tmp_path / "temporary").mkdir()
    output = run_script(STOCK_SCRIPT, "v3-8", status=7, LIGHTNING_TPU="0", TMPDIR=str(tmp_path / "temporary"))
    assert "training on xla:3" in output
    assert "edits" not in output
    assert not [path for path in (tmp_path / "temporary").rglob("*") if not path.is_dir()]


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v9", "--", sys.executable], "Unknown topology 'v9'. Name one of the generations v2"),
        (["0x2", "--", sys.executable], "Unknown topology '0x2'"),
        (["v3-8"], "No command to run"),
        (["v3-8", "--", "no-such-program"], "Command not found: no-such-program"),
    ],
)
def test_bad_command_lines(arguments, message):
    assert message in run(CLI, "emulate", *arguments, status=2)
