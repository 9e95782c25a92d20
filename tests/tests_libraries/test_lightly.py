import pytest
import torch
from lightly.loss import NTXentLoss, VICRegLoss
from lightly.models.modules import SimCLRProjectionHead
from torch.utils.data import DataLoader, TensorDataset

import lightning as L
from tests_libraries.comparison import ROWS, compare


class TwoViews(L.LightningModule):
    def __init__(self, loss, lr):
        super().__init__()
        self.backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Flatten())
        self.head = SimCLRProjectionHead(16, 16, 8)
        self.loss, self.lr = loss, lr

    def training_step(self, batch):
        embeddings = [self.head(self.backbone(view)) for view in batch]
        with self.device:  # NTXentLoss would index a mask on the CPU with the device's tensors, which torch_xla can't
            loss = self.loss(*embeddings)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


@pytest.mark.tpu
@pytest.mark.parametrize("loss", [NTXentLoss, VICRegLoss])
def test_a_loss_over_the_global_batch(loss):
    def script(setup):
        images = torch.randn(ROWS, 3, 4, 4)
        views = TensorDataset(images, images + torch.randn_like(images) / 2)
        model = TwoViews(loss(gather_distributed=True), setup.lr)
        trainer = L.Trainer(max_epochs=2, sync_batchnorm=True, **setup.options)
        trainer.fit(model, DataLoader(views, setup.batch_size))
        return {"loss": trainer.callback_metrics["loss"], "weights": model.state_dict()}

    assert len(compare(script)["logged"]["loss"]) == 2
