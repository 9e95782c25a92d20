"""Ranks whose work differs. The emulator fails any test in which they run a collective in different graphs."""

import copy
import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.pytorch.strategies import XLAStrategy
from support.commands import run_script
from tests_fabric.helpers.xla import on_every_rank
from tests_pytorch.helpers.counts import StepCounts, steady_counts
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, points, tpu_batches, tpu_trainer


class LogsOnRankZero(Regression):
    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        if self.trainer.is_global_zero:
            self.log("loss", loss, rank_zero_only=True)
        return loss


class ShapesDifferLater(Regression):
    def training_step(self, batch, batch_idx):
        copies = 1 + self.global_rank * (batch_idx == 2)
        return self.loss([part.repeat(copies, 1) for part in batch])


class LayersDiffer(Regression):
    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        return loss.abs() if (self.global_rank + batch_idx) % 2 else loss


class TwinLayerLater(Regression):
    """Which of two layers of one shape a rank has used shows only in the gradients."""

    def __init__(self):
        super().__init__()
        self.twin = copy.deepcopy(self.layer)

    def training_step(self, batch, batch_idx):
        twin_first = self.global_rank == 1 and batch_idx == 2
        first, second = (self.twin, self.layer) if twin_first else (self.layer, self.twin)
        loss = sum(torch.nn.functional.mse_loss(layer(batch[0]), batch[1]) for layer in (first, second))
        self.log("loss", loss)
        return loss


class LooksAtGradients(Regression):
    @rank_zero_only
    def on_before_optimizer_step(self, optimizer):
        if self.global_step % 2 == 0:
            self.log("norm", self.layer.weight.grad.norm(), rank_zero_only=True)


class LooksAtGradientsLater(Regression):
    def on_before_optimizer_step(self, optimizer):
        if self.global_step == 3 and dist.is_initialized() and dist.get_rank() == 0:
            self.log("largest", self.layer.weight.grad.max(), rank_zero_only=True)
        if self.global_step == 2 and self.trainer.is_global_zero:
            self.log("norm", self.layer.weight.grad.norm(), rank_zero_only=True)


class Gathers(Regression):
    def training_step(self, batch, batch_idx):
        errors = self.all_gather(self.layer(batch[0]) - batch[1], sync_grads=True)
        return errors.square().mean()


MODULES = [LogsOnRankZero, ShapesDifferLater, LayersDiffer, TwinLayerLater, LooksAtGradients, LooksAtGradientsLater]


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("module", [*MODULES, Gathers])
def test_they_train_as_one_device_does(module, tmp_path):
    ours, right = module(), Regression()
    tpu_trainer(tmp_path, max_epochs=1).fit(ours, tpu_batches(5))
    cpu_trainer(tmp_path, max_epochs=1).fit(right, cpu_batches(5))
    torch.testing.assert_close(ours.layer.state_dict(), right.layer.state_dict(), rtol=2e-2, atol=2e-2)


@pytest.mark.emulated("2x1")
def test_torch_xlas_own_record_shows_the_same_graphs(tmp_path):
    """It is written by the runtime, and so does not depend on our hash."""

    class Recorded(LogsOnRankZero):
        def setup(self, stage):
            Path(f"fit-{self.global_rank}").symlink_to(os.environ["XLA_SAVE_TENSORS_FILE"] + ".0")

    os.environ["XLA_SAVE_TENSORS_FMT"] = "text"
    os.register_at_fork(after_in_child=lambda: os.environ.update(XLA_SAVE_TENSORS_FILE=f"graphs{os.getpid()}"))
    trainer = tpu_trainer(tmp_path, max_epochs=1, strategy=XLAStrategy(pad_eval=False))
    trainer.fit(Recorded(), tpu_batches(3), DataLoader(points(1)))  # rank 1 has no batch to validate
    graphs = (re.findall(r"\nIR \{\n(.*?)\n\}", Path(f"fit-{rank}").read_text(), re.DOTALL) for rank in range(2))
    first, second = ([graph for graph in its if "custom_call" in graph] for its in graphs)
    assert len(first) > 3
    assert first == second


@pytest.mark.tpu("2x1", min_ranks=2)
@pytest.mark.parametrize("module", [ShapesDifferLater, Gathers])
def test_steps_that_are_alike_are_one_graph(module, tmp_path):
    tpu_trainer(tmp_path, max_epochs=1, callbacks=StepCounts()).fit(module(), tpu_batches(9))
    assert steady_counts(tmp_path, warm_up=5)["graphs"] == {1}


@pytest.mark.emulated("2x1")
def test_the_error_of_an_earlier_graph_is_raised_and_aborts_nothing(tmp_path):
    def mismatch(fabric):
        for _ in range(2):
            fabric.all_reduce(torch.ones(1 + fabric.global_rank).to(fabric.device))

    with pytest.raises(RuntimeError, match="mismatched collectives"):
        on_every_rank(mismatch, tmp_path)


@pytest.mark.emulated("2x1")
def test_a_build_that_cannot_hash_keeps_every_collective_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning.fabric.utilities.xla.patches.alike_graphs._can_hash", lambda: False)
    tpu_trainer(tmp_path, max_epochs=1, callbacks=StepCounts()).fit(Regression(), tpu_batches(7))
    assert steady_counts(tmp_path)["graphs"] == {5}  # around the gradients, and around the logged loss


def _own_collectives(fabric):
    import torch_xla
    import torch_xla.core.xla_model as xm

    rank, size = fabric.global_rank, fabric.world_size
    layer = torch.nn.Linear(1, 1)
    layer, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters()))
    for _ in range(2):  # past the trial
        fabric.backward(layer(torch.ones(1, device=fabric.device)).sum())
        optimizer.step()
    own = torch.full((1, size), float(rank)).to(fabric.device)
    sent, part = own.clone(), torch.empty(1, device=fabric.device)
    dist.broadcast(sent, size - 1)
    dist.reduce_scatter_tensor(part, own[0])
    results = [sent[0, 0], part, xm.all_gather(own, -1)[0, ::size], xm.all_gather(own > 0, 0)[:, 0]]
    torch_xla.sync()
    return [result.tolist() for result in results]


@pytest.mark.tpu(min_ranks=2)
def test_gathers_broadcasts_and_scatters_take_the_rank_as_data(tmp_path):
    results = on_every_rank(_own_collectives, tmp_path)
    ranks = list(range(len(results)))
    assert results == [[ranks[-1], [sum(ranks)], ranks, [rank > 0 for rank in ranks]]] * len(ranks)


ON_A_POD = """
import sys, tempfile
from tests_end_to_end.test_alike_graphs import *

if {unreachable}:
    sys.modules["socket"].create_connection = lambda *_: open("/no/route")
for module in (ShapesDifferLater, LooksAtGradients):
    model = module()
    tpu_trainer(tempfile.mkdtemp(dir="."), max_epochs=1).fit(model, DataLoader(points(32), 2))
    print("trained", bool(model.layer.bias))
"""


@pytest.mark.emulated
@pytest.mark.parametrize("unreachable", [False, True])
def test_ranks_on_two_hosts(unreachable):
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    output = run_script(ON_A_POD.format(unreachable=unreachable), "2x2x1", PYTHONPATH=path)
    assert output.count("trained True") == 4
    assert ("can't reach rank 0's host" in output) == unreachable
