import pytest
import torch
from timm.layers import BatchNormAct2d
from timm.models._efficientnet_blocks import InvertedResidual
from torch.utils.data import DataLoader, TensorDataset

import lightning as L
from tests_libraries.comparison import ROWS, compare, weights


class Classifier(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        block = InvertedResidual(3, 4, exp_ratio=2, act_layer=torch.nn.SiLU, norm_layer=BatchNormAct2d)
        self.network, self.lr = torch.nn.Sequential(block, torch.nn.Flatten(), torch.nn.Linear(64, 3)), lr

    def loss(self, name, batch):
        loss = torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log(name, loss)
        return loss

    def training_step(self, batch):
        return self.loss("train_loss", batch)

    def validation_step(self, batch):
        self.loss("val_loss", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


@pytest.mark.tpu
def test_batch_norms_that_hold_an_activation_are_synced():
    def script(setup):
        images = TensorDataset(torch.randn(ROWS, 3, 4, 4), torch.randint(3, [ROWS]))
        model = Classifier(setup.lr)
        trainer = L.Trainer(max_epochs=3, sync_batchnorm=True, **setup.options)
        trainer.fit(model, DataLoader(images, setup.batch_size), DataLoader(images, 5))
        return {"statistics": dict(model.named_buffers()), "weights": weights(model)}

    assert len(compare(script)["logged"]["val_loss"]) == 3
