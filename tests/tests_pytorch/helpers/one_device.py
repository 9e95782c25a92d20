import logging
import warnings

import torch

from lightning.pytorch import LightningModule
from tests_pytorch.helpers.xla import note, notes, tpu_trainer


class Pulled(LightningModule):
    """One weight, which each row pulls towards itself. It notes the rows that it trains on."""

    batches = ()

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        self.batches += (batch.tolist(),)
        note(self.trainer.default_root_dir, "rows", self.batches)
        return (self.weight - batch.float()).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trained_rows(folder, loader, model=None, max_epochs=1):
    """The rows of each step, in the order of the ranks."""
    tpu_trainer(folder, max_epochs=max_epochs).fit(model or Pulled(), loader)
    return [[row for batch in step for row in batch] for step in zip(*notes(folder, "rows").values(), strict=True)]


def said(folder):
    """Call it first in a test. Its result gives the warnings and log lines of all processes so far."""
    path = folder / "said"

    def show(message, *_):
        with path.open("a") as file:
            print(message, file=file)

    warnings.showwarning = show
    logging.getLogger("lightning.pytorch").addHandler(logging.FileHandler(path))
    return path.read_text
