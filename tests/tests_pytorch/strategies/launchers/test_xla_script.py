"""Scripts that every rank runs from the top."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lightning.fabric import Fabric
from lightning.pytorch import Trainer
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, is_running, notes, world_size

HEAD = """
import os, subprocess, sys, time
import torch, torch.distributed as dist
from torch.utils.data import DataLoader
from lightning.fabric import Fabric
import tests_pytorch.helpers.xla as helpers
helpers.world_size, helpers.global_rank = lambda: {}, lambda: int(os.environ["RANK"])
from tests_pytorch.helpers.xla import *
"""

TRAINER_THEN_FABRIC = """
trainer, model = tpu_trainer(".", max_epochs=1), Regression()
ranks = [trainer.global_rank]
trainer.fit(model, tpu_batches(2))
trainer.save_checkpoint("last.ckpt")
ranks += [trainer.global_rank, dist.get_rank(), int(os.environ["RANK"])]
predictions = trainer.predict(Regression(), tpu_batches(2), ckpt_path="last.ckpt")
fabric = Fabric(accelerator="tpu")
fabric.launch()
note(".", "result", (ranks + [fabric.global_rank], model.state_dict(), predictions))
"""

FABRIC = """
os.makedirs("elsewhere", exist_ok=True)
os.chdir("elsewhere")
fabric = Fabric(accelerator="tpu")
fabric.launch()
model = Regression()
model, optimizer = fabric.setup(model, model.configure_optimizers())
model.mark_forward_method("loss")
reference = cpu_batches(2)
rows = [reference.dataset[index] for index in reference.sampler]
for batch in fabric.setup_dataloaders(DataLoader(rows, 2)):
    optimizer.zero_grad()
    fabric.backward(model.loss(batch))
    optimizer.step()
note("..", "weights", {name: value.cpu() for name, value in model.state_dict().items()})
dist.all_reduce(total := torch.ones(()).to(fabric.device))
if fabric.is_global_zero:
    note("..", "total", total.item())
"""

FAILING = """
fabric = Fabric(accelerator="tpu")
fabric.launch()
note(".", "pids", [os.getpid(), subprocess.Popen(["sleep", "200"]).pid])
fabric.barrier()
if fabric.global_rank == 0:
    sys.exit(3)
time.sleep(200)
"""

PREEMPTED = """
import signal
from lightning.pytorch import seed_everything
class Preempted(Regression):
    def on_train_batch_start(self, batch, batch_idx):
        if (self.global_step, self.global_rank) == (2, 1) and not os.path.exists("checkpoints"):
            os.kill(os.getpid(), signal.SIGTERM)
seed_everything(0)
trainer = tpu_trainer(".", max_epochs=1, enable_checkpointing=True)
trainer.fit(model := Preempted(), tpu_batches(100), ckpt_path="last")
note(".", "result", (trainer.ckpt_path, model.state_dict()))
"""


def _run(source, *launcher):
    Path("script.py").write_text(HEAD.format(world_size()) + source)
    paths = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    options = {"env": {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}, "text": True, "timeout": 180}
    return subprocess.run([sys.executable, *launcher, "script.py"], stderr=subprocess.PIPE, **options)


def _trained_on_cpu(folder):
    cpu_trainer(folder, max_epochs=1).fit(model := Regression(), loader := cpu_batches(2))
    return model.state_dict(), model.layer(loader.dataset.tensors[0]).detach()


@pytest.mark.tpu("2x1", min_ranks=2)
def test_torchrun(tmp_path):
    _skip_with_two_ranks_per_process()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = [f"--nproc-per-node={world_size()}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    process = _run(TRAINER_THEN_FABRIC, "-m", "torch.distributed.run", *options)
    assert process.returncode == 0, process.stderr
    results, (weights, predictions) = notes(tmp_path, "result"), _trained_on_cpu(tmp_path)
    assert [ranks for ranks, _, _ in results.values()] == [[rank] * 5 for rank in range(world_size())]
    torch.testing.assert_close([result[1] for result in results.values()], [weights] * world_size())
    torch.testing.assert_close(torch.cat(results[0][2]), predictions)


@pytest.mark.slow
@pytest.mark.tpu("2x1", min_ranks=2)
def test_sigterm_to_one_rank_of_torchrun_saves(tmp_path):
    _skip_with_two_ranks_per_process()
    for status in (1, 0):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        options = [f"--nproc-per-node={world_size()}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        process = _run(PREEMPTED, "-m", "torch.distributed.run", *options)
        assert process.returncode == status, process.stderr
    path, weights = notes(tmp_path, "result")[0]
    cpu_trainer(tmp_path, max_epochs=1).fit(expected := Regression(), cpu_batches(100))
    assert "interrupted" in path
    torch.testing.assert_close(weights, expected.state_dict())


@pytest.mark.stock("needs to be called with a function")
@pytest.mark.tpu("2x1", permute_ranks=True, min_ranks=2)
def test_launch_without_a_function(tmp_path):
    _skip_with_two_ranks_per_process()
    process = _run(FABRIC)
    assert process.returncode == 0, process.stderr
    torch.testing.assert_close(list(notes(tmp_path, "weights").values()), [_trained_on_cpu(tmp_path)[0]] * world_size())
    assert notes(tmp_path, "total") == {0: world_size()}


@pytest.mark.tpu("2x1", min_ranks=2)
def test_rank_that_fails_ends_the_others(tmp_path):
    _skip_with_two_ranks_per_process()
    process = _run(FAILING)
    assert process.returncode == 3, process.stderr
    assert "exited with status 3" in process.stderr
    assert [is_running(pid) for pids in notes(tmp_path, "pids").values() for pid in pids] == [False] * 2 * world_size()


@pytest.mark.emulated("2x2")
def test_two_ranks_per_process_name_the_way_out():
    with pytest.raises(TypeError, match=r"v2 or v3.*fabric.launch\(train\)"):
        Fabric(accelerator="tpu").launch()
    os.environ.update(TORCHELASTIC_RUN_ID="none", LOCAL_RANK="0", RANK="0", LOCAL_WORLD_SIZE="4", WORLD_SIZE="4")
    for cls in (Fabric, Trainer):
        with pytest.raises(RuntimeError, match="v2 or v3.*Start the script with `python`"):
            cls(accelerator="tpu")


@pytest.mark.emulated("2x1")
def test_launches_that_cannot_work_are_refused(monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    with pytest.raises(TypeError, match="no script that can be started again"):
        Fabric(accelerator="tpu").launch()
    os.environ.update(TORCHELASTIC_RUN_ID="none", LOCAL_RANK="0", RANK="0", LOCAL_WORLD_SIZE="3", WORLD_SIZE="3")
    with pytest.raises(ValueError, match="3 processes on this host, for 2 XLA devices"):
        Trainer(accelerator="tpu")


def _skip_with_two_ranks_per_process():
    tpu = sys.modules.get("torch_xla._internal.tpu")
    if tpu and tpu.num_logical_cores_per_chip() > 1:
        pytest.skip("TPU v2 and v3 refuse this")
