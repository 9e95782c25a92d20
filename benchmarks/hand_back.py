"""What the objects in a DataModule add to a launch and to the hand-back of its state."""

import pickle
import time
from typing import Any

from torch.utils.data import DataLoader

from benchmarks import workloads
from benchmarks.with_lightning import _QUIET, _Module
from lightning.pytorch import LightningDataModule, Trainer


def _rows(count: int) -> list[dict[str, Any]]:
    return [{"id": index, "text": f"row {index}", "label": index % 3} for index in range(count)]


class _Data(LightningDataModule):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.rows = _rows(count)

    def setup(self, stage: str) -> None:
        self.rows[-1]["label"] = stage

    def train_dataloader(self) -> DataLoader:
        return DataLoader(*workloads.dataset("mlp"))


def _time_fit(data: _Data) -> float:
    module, start = _Module(), time.perf_counter()
    Trainer(**_QUIET, max_steps=0, limit_val_batches=0, enable_progress_bar=False).fit(module, data)
    seconds = time.perf_counter() - start
    if data.rows[-1]["label"] != "fit":
        raise RuntimeError("The change has not come back.")
    return seconds


def hand_back(objects: int) -> None:
    """A hook changes one of the rows. ``copies`` is the main process's growth, over the memory that the rows take."""
    without = min(_time_fit(_Data(1)) for _ in range(2))
    empty, data = workloads.peak_megabytes(), _Data(objects)
    full = workloads.peak_megabytes()
    added = _time_fit(data) - without
    copies = (workloads.peak_megabytes() - full) / (full - empty)
    start = time.perf_counter()
    pickle.dumps(data.rows)
    dumps = time.perf_counter() - start
    figures = {"added s": added, "us / object": 1e6 * added / objects, "pickle.dumps": added / dumps, "copies": copies}
    workloads.report(**figures)
