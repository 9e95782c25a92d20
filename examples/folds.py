"""Trains a fold on each chip at once, and gathers the out-of-fold predictions.

Run: python examples/folds.py [FOLDS]. The data is the UCI set "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak.
"""

import multiprocessing
import sys

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, Subset, TensorDataset

import lightning as L

images, digits = (torch.tensor(array) for array in load_digits(return_X_y=True))
rows = TensorDataset(images.float() / 16, digits)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def predict_step(self, batch):
        return self.layer(batch[0]).argmax(1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


def run_fold(fold, folds, chip):
    """Returns the numbers of the fold's rows, and what a model that has not seen them predicts."""
    L.seed_everything(fold, verbose=False)
    held_out = list(range(fold, len(rows), folds))
    others = [number for number in range(len(rows)) if number % folds != fold]
    model = Classifier()
    trainer = L.Trainer(
        accelerator="tpu",
        devices=[chip],
        max_epochs=3,
        default_root_dir=f"folds/{fold}",
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(Subset(rows, others), batch_size=64, shuffle=True, drop_last=True))
    return held_out, torch.cat(trainer.predict(model, DataLoader(Subset(rows, held_out), batch_size=64))).tolist()


def run_folds_on(chip, chips, folds):
    return [run_fold(fold, folds, chip) for fold in range(chip, folds, chips)]


if __name__ == "__main__":
    chips = L.Trainer(accelerator="tpu").num_devices  # which opens none
    folds = int(sys.argv[1]) if sys.argv[1:] else max(2, chips)
    # A process keeps its chip until it ends, so each chip gets one
    with multiprocessing.get_context("fork").Pool(chips, maxtasksperchild=1) as pool:
        results = pool.starmap(run_folds_on, [(chip, chips, folds) for chip in range(chips)], chunksize=1)
    predictions = torch.full_like(digits, -1)
    for numbers, predicted in (result for on_chip in results for result in on_chip):
        predictions[numbers] = torch.tensor(predicted)
    print(f"{folds} folds: {(predictions == digits).float().mean():.0%} of {(predictions >= 0).sum()} rows are right")
