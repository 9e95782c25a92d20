"""N cores against one CPU device at the same global batch. ``EXAMPLES=100`` searches further than CI does."""

import math
import os
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchmetrics import MeanAbsoluteError

from lightning.pytorch.strategies import XLAStrategy
from lightning_tpu.emulator.environment import Settings
from lightning_tpu.emulator.topology import Topology
from lightning_tpu.isolation import run_in_fork
from tests_pytorch.helpers.xla import Regression, cpu_trainer, points, shuffled_as_on_tpu, tpu_trainer


class Model(Regression):
    def __init__(self):
        super().__init__()
        self.error = MeanAbsoluteError()

    def test_step(self, batch, batch_idx):
        super().test_step(batch, batch_idx)
        self.error.update(self.layer(batch[0]), batch[1])
        self.log("error", self.error)


class PaddedOrder:
    """The rows of each epoch in the order of the ranks' shares, with the few that are repeated to even those out."""

    def __init__(self, dataset, world_size):
        self.sampler = shuffled_as_on_tpu(dataset)
        self.set_epoch = self.sampler.set_epoch
        self.length = math.ceil(len(dataset) / world_size) * world_size

    def __len__(self):
        return self.length

    def __iter__(self):
        return iter((list(self.sampler) * self.length)[: self.length])


def _run(trainer, train_loader, loader):
    model = Model()
    trainer.fit(model, train_loader)
    return model.state_dict(), trainer.test(model, loader, verbose=False), trainer.predict(model, loader)


@pytest.mark.emulated
@pytest.mark.time_limit(3600)
def test_n_cores_give_what_one_device_gives(tmp_path):
    @settings(
        max_examples=int(os.environ.get("EXAMPLES", 6)),
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        topology=st.builds(Topology.parse, st.sampled_from(["2x1", "1x2", "3x1", "2x2"]), st.booleans()),
        rows=st.integers(1, 40),
        batch_size=st.integers(1, 5),
        accumulation=st.integers(1, 3),
        clipping=st.sampled_from([None, 0.1, 2.0]),
    )
    def check(topology, rows, batch_size, accumulation, clipping):
        options = {"max_epochs": 2, "accumulate_grad_batches": accumulation, "gradient_clip_val": clipping}
        dataset, size = points(rows), topology.world_size
        loader = DataLoader(dataset, batch_size)

        def on_tpu():
            from lightning_tpu.emulator.host import emulate_from_environment

            os.environ.update(Settings(topology).variables())
            emulate_from_environment()
            trainer = tpu_trainer(tmp_path, strategy=XLAStrategy(pad_eval=False), **options)
            Path("ours").write_bytes(pickle.dumps(_run(trainer, loader, loader)))

        def on_cpu():
            train_loader = DataLoader(dataset, batch_size * size, sampler=PaddedOrder(dataset, size))
            Path("expected").write_bytes(pickle.dumps(_run(cpu_trainer(tmp_path, **options), train_loader, loader)))

        assert run_in_fork(on_tpu, 120) is None
        assert run_in_fork(on_cpu, 120) is None
        ours, expected = (pickle.loads(Path(name).read_bytes()) for name in ("ours", "expected"))
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-5)

    check()
