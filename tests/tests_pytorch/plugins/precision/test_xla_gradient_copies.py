import re

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from lightning.pytorch import LightningModule
from tests_pytorch.helpers.xla import cpu_trainer, tpu_trainer

ROWS = 512
COLUMNS = 640


def _assert_one_pending_gradient():
    import torch_xla

    pending = torch_xla._XLAC._xla_tensors_report(2, str(torch_xla.device()))  # those that take several operations
    found = re.findall(rf"Tensor: id=\d+, shape=f32\[({ROWS},{COLUMNS}|{COLUMNS},{ROWS})\]", pending)
    assert len(found) == 1, f"the graph returns {len(found)} tensors of the gradient's size"


class _Wide(LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(COLUMNS, ROWS)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def on_before_optimizer_step(self, optimizer):
        if self.device.type == "xla" and self.global_step:  # the first step ends its graph earlier
            _assert_one_pending_gradient()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.stock("returns 2 tensors")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_the_trainer_holds_a_gradient_once(tmp_path, devices):
    batches = DataLoader(torch.ones(6, COLUMNS))
    options = {"max_epochs": 1, "accumulate_grad_batches": 2, "use_distributed_sampler": False}
    model, expected = _Wide(), _Wide()
    tpu_trainer(tmp_path, devices=devices, **options).fit(model, batches)
    cpu_trainer(tmp_path, **options).fit(expected, batches)
    torch.testing.assert_close(model.layer.weight, expected.layer.weight, atol=1e-4, rtol=1e-2)


@pytest.mark.stock("returns 2 tensors")
@pytest.mark.tpu("2x1")
def test_fabric_holds_a_gradient_once_and_leaves_a_shared_one_shared():
    fabric = Fabric(accelerator="tpu", devices=1)
    model = fabric.setup_module(torch.nn.Linear(COLUMNS, ROWS))
    optimizer = fabric.setup_optimizers(torch.optim.SGD(model.parameters(), lr=0.1))

    def step():
        fabric.backward(model(torch.ones(1, COLUMNS).to(fabric.device)).sum())
        optimizer.step()

    with optimizer.optimizer.register_step_pre_hook(lambda *_: _assert_one_pending_gradient()):
        step()
    flat = torch.zeros(ROWS * COLUMNS).to(fabric.device)
    model.weight.grad = flat.view(ROWS, COLUMNS)
    step()
    step()
    assert flat.cpu().unique().tolist() == [2]
