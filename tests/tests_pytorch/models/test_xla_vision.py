import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning.pytorch import LightningModule
from tests_pytorch.helpers import vision
from tests_pytorch.helpers.xla import tpu_trainer


class Task(LightningModule):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.net = kind()

    def training_step(self, batch):
        return self.net.loss(self.net(batch[0]), *batch[1:])

    def predict_step(self, batch):
        return self.net(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def batches():
    torch.manual_seed(1)
    corners = torch.rand(8, 2) / 2
    boxes = torch.cat([corners, corners + 0.4], 1)
    rows = TensorDataset(torch.randn(8, 3, 16, 16) + 1, torch.randint(3, (8,)), torch.randint(3, (8, 16, 16)), boxes)
    return DataLoader(rows, batch_size=4)


def train_and_predict(kind, folder, **options):
    model, trainer = Task(kind), tpu_trainer(folder, max_epochs=2, devices=1, **options)
    trainer.fit(model, batches())
    return model.state_dict(), trainer.predict(model, batches())


@pytest.mark.tpu("1x1")
@pytest.mark.parametrize("kind", [vision.ResNet, vision.EfficientNet, vision.UNet, vision.Detector])
def test_trains_and_evaluates_as_on_the_cpu(kind, tmp_path, pytestconfig):
    got = train_and_predict(kind, tmp_path)
    tolerance = 5e-2 if pytestconfig.getoption("hardware") else 1e-3  # a chip multiplies in bfloat16
    right = train_and_predict(kind, tmp_path, accelerator="cpu")
    torch.testing.assert_close(got, right, atol=tolerance, rtol=tolerance, check_device=False)
