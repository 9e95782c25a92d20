import torch
from torch.utils.data import DataLoader

from lightning.pytorch import LightningModule
from tests_fabric.helpers.shards import TiedDecoder, words


class LanguageModel(LightningModule):
    def __init__(self, tied=True):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.decoder = TiedDecoder(tied)

    def training_step(self, batch):
        return self.decoder.loss(batch)

    def validation_step(self, batch):
        self.log("loss", self.decoder.loss(batch))

    test_step = validation_step

    def predict_step(self, batch):
        return self.decoder(batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.02, eps=1e-4)


def sentences(rows, batch_size):
    return DataLoader(words(rows), batch_size)
