"""Run as a script, this is the job of each host."""

import os
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from support.commands import CLI, ROOT, run
from tests_pytorch.helpers.xla import Regression, cpu_trainer, note, notes, points, tpu_trainer
from tests_pytorch.trainer.test_xla_gradients import Heads
from tests_pytorch.trainer.test_xla_graphs import _count


class Counted(Regression):
    """Notes the graphs and reads from the end of the forward to the end of the optimizer's step."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def training_step(self, batch, batch_idx):
        self.total += torch.tensor([self.global_rank + 1.0]).to(self.device)
        self.before = self.counts()
        return self.loss(batch)

    def optimizer_step(self, *args):
        super().optimizer_step(*args)
        costs = [after - before for before, after in zip(self.before, self.counts())]
        note(self.trainer.default_root_dir, "step", (costs, self.total.item()))

    def counts(self):
        import torch_xla.core.xla_model as xm

        xm.wait_device_ops()
        return _count("ExecuteTime"), _count("TransferFromDeviceTime")


@pytest.mark.emulated
def test_hosts_that_share_no_memory_keep_their_replicas_the_same(tmp_path):
    command = [CLI, "emulate", "2x2x1", "--", sys.executable, __file__]
    output = run(*command, timeout=100, PYTHONPATH=os.pathsep.join([str(ROOT / "tests"), *sys.path]))
    assert "of PodHeads got no gradient" in output
    assert "drifted" not in output
    assert notes(tmp_path, "step") == dict.fromkeys(range(4), ([1, 0], 3))


class PodHeads(Heads):
    def __init__(self):
        super().__init__()
        self.ranks = 4


if __name__ == "__main__":
    model, expected, rows = PodHeads(), PodHeads(), points(24)
    tpu_trainer(".", max_epochs=1).fit(model, DataLoader(rows, 2))
    tpu_trainer(".", max_epochs=1).fit(Counted(), DataLoader(rows, 2))
    cpu_trainer(".", max_epochs=1).fit(expected, DataLoader(rows, 8))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
