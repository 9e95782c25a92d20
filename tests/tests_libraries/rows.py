"""A model for the data libraries' tests, which notes the rows that each optimizer step has trained on."""

from pathlib import Path

import torch

import lightning as L


def row(number):
    inputs = torch.randn(4, generator=torch.Generator().manual_seed(number))
    return {"number": number, "inputs": inputs, "target": inputs @ torch.tensor([1.0, -2.0, 3.0, 0.5])}


class NotingModel(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.lr = lr

    def training_step(self, batch):
        with open(f"rows-{self.global_rank}", "a") as file:
            file.writelines(f"{self.global_step} {number}\n" for number in batch["number"].tolist())
        loss = torch.nn.functional.mse_loss(self.layer(batch["inputs"])[:, 0], batch["target"])
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=len(batch["target"]))
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


def take_rows():
    """The rows of all ranks for each step, since the last call."""
    steps = {}
    for path in Path().glob("rows-*"):
        for line in path.read_text().splitlines():
            step, number = map(int, line.split())
            steps.setdefault(step, []).append(number)
        path.unlink()
    return {step: sorted(numbers) for step, numbers in steps.items()}
