import time

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from tests_fabric.helpers.slowness import catch_slowness, line_of
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


def _grow(row, has_ended):
    while not has_ended(row):
        row = torch.cat([row, row.sin().sum()[None]]) if row.cpu().max() < 1e9 else row
    return row


class Growing(Regression):
    def validation_step(self, batch):
        deadline = time.monotonic() + 60
        _grow(batch[0][0], lambda _: "within one step" in self.warnings.read_text() or time.monotonic() > deadline)
        assert time.monotonic() < deadline, "no warning during the step"


@pytest.mark.tpu("2x1")
def test_a_growing_tensor_is_named_while_the_step_runs(tmp_path):
    take, model = catch_slowness(tmp_path), Growing()
    model.warnings = tmp_path / "slowness.txt"
    tpu_trainer(tmp_path).validate(model, tpu_batches(2), verbose=False)
    (message,) = take()
    assert message.startswith("Validation has compiled over")
    assert f"mostly at {line_of(_grow, 'torch.cat')}" in message


@pytest.mark.slow
@pytest.mark.tpu
def test_fabric_warns_in_a_loop_over_batches_only(tmp_path):
    take, fabric = catch_slowness(tmp_path), Fabric(accelerator="tpu", devices=1)
    length = 20 if fabric.device.type == "xla" else 300
    model = fabric.setup(torch.nn.Linear(1, 1))
    _grow(model(torch.ones(1).to(fabric.device)).detach(), lambda row: len(row) > length)
    assert take() == []
    for batch in fabric.setup_dataloaders(DataLoader(torch.ones(1, length + 1))):
        _grow(batch[0], lambda row: len(row) > 2 * length)
    (message,) = take()
    assert message.startswith("The loop has compiled over")
