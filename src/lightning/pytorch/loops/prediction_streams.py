"""Keeps one copy of the predictions for an iterable that every rank reads whole, as it was written for one device."""

import hashlib
import pickle
from typing import Any, Optional

from torch.utils.data import DistributedSampler

from lightning.fabric.utilities.tensor_pickler import _to_bytes
from lightning.pytorch.loops.prediction_gatherer import _COLLECTIVE, _PredictionGatherer
from lightning.pytorch.loops.prediction_sharding import _is_dealt
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


class _StreamGatherer(_PredictionGatherer):
    """Tells such a loader by comparing the ranks' batches."""

    def start(self) -> None:
        super().start()
        self._opened = 0
        self._digests: dict[int, list[Optional[bytes]]] = {}  # for the loaders that may be the same on every rank
        for index, loader in enumerate(self._loop._combined_loader.flattened):  # type: ignore[union-attr]
            sampler = getattr(getattr(loader, "_loader", loader), "sampler", None)
            if self.is_active and not _is_dealt(loader) and not isinstance(sampler, DistributedSampler):
                self._digests[index] = []

    def start_batch(self, batch: Any, index: int) -> None:
        if index in self._digests:
            self._digests[index].append(_digest(batch))
        self._open_loaders(index + 1)

    def finish(self) -> Optional[list[Any]]:
        self._open_loaders(self._loop.num_dataloaders)
        return super().finish()

    def _open_loaders(self, count: int) -> None:
        """Compares first batches. A rank does so for the loaders that gave it none too."""
        while self._opened < count:
            if self._opened in self._digests:
                firsts = self._trainer.strategy._gather_objects(self._digests[self._opened][:1], _COLLECTIVE)
                if firsts[0] in ([], [None]) or any(first != firsts[0] for first in firsts):
                    del self._digests[self._opened]
            self._opened += 1

    def _gather_loader(self, index: int) -> list[Any]:
        shares = super()._gather_loader(index)
        digests = self._gather(self._digests[index]) if index in self._digests else []
        return self._keep_first(shares, index) if digests and all(own == digests[0] for own in digests) else shares

    def _keep_first(self, shares: list[Any], index: int) -> list[Any]:
        rank_zero_warn(
            f"Every rank reads the same batches from prediction loader {index}, so only rank 0's predictions are kept."
            " To share the work, make the loader yield a different part on each rank."
        )
        return shares[:1]


def _digest(batch: Any) -> Optional[bytes]:
    try:
        return hashlib.sha256(_to_bytes(batch)).digest()
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
