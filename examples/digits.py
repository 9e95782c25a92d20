"""Trains, tests and predicts on scikit-learn's handwritten digits, on every core of a TPU.

This is an ordinary Lightning script. The data is the UCI set "Optical Recognition of Handwritten Digits" by E. Alpaydin
and C. Kaynak.
"""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy

import lightning as L
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loggers import CSVLogger


class Classifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
        self.accuracy = MulticlassAccuracy(10, average="micro", validate_args=False)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def test_step(self, batch: list[torch.Tensor]) -> None:
        self.accuracy.update(self.network(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def predict_step(self, batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"digit": self.network(batch[0]).argmax(1), "row": batch[2]}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


class SavePredictions(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices) -> None:
        columns = {name: torch.cat([batch[name] for batch in predictions]) for name in ("digit", "row")}
        torch.save(columns, Path(trainer.log_dir, "predictions.pt"))


L.seed_everything(0)
images, digits = load_digits(return_X_y=True)
rows = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(digits), torch.arange(len(digits)))
train_rows, test_rows = random_split(rows, [len(rows) - 360, 360])

model = Classifier()
trainer = L.Trainer(
    accelerator="tpu", max_epochs=10, log_every_n_steps=10, logger=CSVLogger("."), callbacks=SavePredictions("epoch")
)
trainer.fit(model, DataLoader(train_rows, batch_size=18, shuffle=True))
(scores,) = trainer.test(model, DataLoader(test_rows, batch_size=45), verbose=False)
trainer.predict(model, DataLoader(rows, batch_size=64))

saved = torch.load(Path(trainer.log_dir, "predictions.pt"))
order = "in order" if torch.equal(saved["row"], torch.arange(len(rows))) else "OUT OF ORDER"
print(f"Accuracy: {scores['accuracy']:.1%}")
print(f"Metrics: {Path(trainer.log_dir, 'metrics.csv')}")
print(f"Predictions saved: {len(saved['digit'])} of {len(rows)}, {order}")
