"""N cores against one CPU device at the same global batch. ``EXAMPLES=100`` searches further than CI does."""

import itertools
import math
import os
import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, default_collate
from torchmetrics import MeanAbsoluteError

from lightning_tpu.emulator.activation import emulate_here
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork
from support.properties import job_settings
from tests_pytorch.helpers.xla import Regression, cpu_trainer, points, tpu_trainer


class Pair(NamedTuple):
    inputs: torch.Tensor
    targets: torch.Tensor


@dataclass
class Record:
    inputs: torch.Tensor
    targets: torch.Tensor


def collate(kind, rows):
    inputs, targets = default_collate(rows)
    return (inputs, targets) if kind is tuple else kind(inputs=inputs, targets=targets)


class Model(Regression):
    """
    Args:
        kind: The type of a batch.
        optimizer: When it is built.
        unused: Which ranks leave out a parameter: "none", "all", or "some" that change with each batch.
        reentrant: How the layer is checkpointed, or ``None`` if it is not.
        ranks: How many ranks share a batch, on the TPU that one device stands for.
    """

    def __init__(self, kind, optimizer, unused, reentrant, ranks):
        super().__init__()
        self.kind, self.unused, self.reentrant, self.ranks = kind, unused, reentrant, ranks
        self.error = MeanAbsoluteError()
        self.shift = torch.nn.Parameter(torch.ones(1))
        self.early_optimizer = self.new_optimizer() if optimizer == "before fit" else None

    def new_optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.5, weight_decay=0.1)

    def configure_optimizers(self):
        return self.early_optimizer or self.new_optimizer()

    def unpack(self, batch):
        assert type(batch) is self.kind
        return tuple(batch.values() if self.kind is dict else vars(batch).values() if self.kind is Record else batch)

    def training_step(self, batch, batch_idx):
        inputs, targets = self.unpack(batch)
        if self.trainer.world_size > 1:
            return self.share(inputs, targets, self.global_rank + batch_idx)
        shares = zip(inputs.chunk(self.ranks), targets.chunk(self.ranks), range(self.ranks))
        return sum(self.share(inputs, targets, rank + batch_idx) for inputs, targets, rank in shares) / self.ranks

    def share(self, inputs, targets, turn):
        if self.reentrant is None:
            outputs = self.layer(inputs)
        else:
            outputs = checkpoint(self.layer, inputs.detach().requires_grad_(), use_reentrant=self.reentrant)
        if self.unused == "none" or (self.unused == "some" and turn % 3 == 0):
            outputs = outputs + self.shift
        return torch.nn.functional.mse_loss(outputs, targets)

    def test_step(self, batch, batch_idx):
        inputs, targets = self.unpack(batch)
        self.log("test_loss", self.loss((inputs, targets)), sync_dist=True, batch_size=len(inputs))
        self.error.update(self.layer(inputs), targets)
        self.log("error", self.error, batch_size=len(inputs))

    def predict_step(self, batch, batch_idx):
        return self.layer(self.unpack(batch)[0])


def evened_out(rows, batch_size, ranks):
    """Each step's rows, with those of the last spread over the ranks and filled up from its start."""
    *steps, last = (range(rows)[start : start + batch_size * ranks] for start in range(0, rows, batch_size * ranks))
    own, spare, length = iter(last), itertools.cycle(last), math.ceil(len(last) / ranks)
    parts = [list(itertools.islice(own, len(last[rank::ranks]))) for rank in range(ranks)]
    return [*map(list, steps), [row for part in parts for row in (*part, *itertools.islice(spare, length - len(part)))]]


def _run(trainer, model, train_loader, loader):
    trainer.fit(model, train_loader)
    return model.state_dict(), trainer.test(model, loader, verbose=False), trainer.predict(model, loader)


@pytest.mark.emulated
@pytest.mark.time_limit(3600)
def test_n_cores_give_what_one_device_gives(tmp_path):
    @job_settings(examples=6)
    @given(
        topology=st.builds(Topology.parse, st.sampled_from(["2x1", "1x2", "3x1", "2x2"]), st.booleans()),
        rows=st.integers(1, 40),
        batch_size=st.integers(1, 5),
        accumulation=st.integers(1, 3),
        clipping=st.sampled_from([None, 0.1, 2.0]),
        kind=st.sampled_from([tuple, dict, Pair, Record]),
        optimizer=st.sampled_from(["in fit", "before fit"]),
        unused=st.sampled_from(["none", "all", "some"]),
        reentrant=st.sampled_from([None, False, True]),
    )
    # The few examples that CI draws need not hold each choice
    @example(Topology.parse("2x2"), 13, 2, 1, None, Record, "before fit", "some", True)
    @example(Topology.parse("2x1"), 9, 2, 2, 0.1, Pair, "in fit", "all", False)
    @example(Topology.parse("1x2"), 7, 1, 2, 2.0, dict, "before fit", "some", None)
    def check(topology, rows, batch_size, accumulation, clipping, kind, optimizer, unused, reentrant):
        options = {"max_epochs": 2, "accumulate_grad_batches": accumulation, "gradient_clip_val": clipping}
        dataset, size = points(rows), topology.world_size
        batches = partial(DataLoader, dataset, collate_fn=partial(collate, kind))
        loader, model = batches(batch_size), Model(kind, optimizer, unused, reentrant, size)

        def on_tpu():
            os.environ.update(Settings(topology.for_installed_backend()).variables())
            emulate_here()
            trainer = tpu_trainer(tmp_path, **options)
            Path("ours").write_bytes(pickle.dumps(_run(trainer, model, loader, loader)))

        def on_cpu():
            train_loader = batches(batch_sampler=evened_out(rows, batch_size, size))
            trainer = cpu_trainer(tmp_path, **options)
            Path("expected").write_bytes(pickle.dumps(_run(trainer, model, train_loader, loader)))

        assert run_in_fork(on_tpu, 120) is None
        assert run_in_fork(on_cpu, 120) is None
        ours, expected = (pickle.loads(Path(name).read_bytes()) for name in ("ours", "expected"))
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-5)

    check()
