"""Finds the prediction loaders that every rank reads whole, as they do an iterable with DDP."""

from typing import Any, Optional

from torch.utils.data import DistributedSampler

from lightning.fabric.utilities.sharing.loader import _shared_loader
from lightning.fabric.utilities.sharing.streamed import _StreamedLoader
from lightning.fabric.utilities.streams import _fingerprint
from lightning.pytorch.loops.prediction_gatherer import _COLLECTIVE
from lightning.pytorch.loops.prediction_sharding import _is_dealt
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


class _RepeatedLoaders:
    """Compares the ranks' batches, where nothing else tells whether a loader is sharded.

    Attributes:
        fingerprints: Those of this rank's batches, by the index of each loader that may be the same on every rank.

    """

    def __init__(self, loaders: list[Any], strategy: Any) -> None:
        self._strategy = strategy
        self._opened = 0
        self._announced: set[int] = set()
        self.fingerprints: dict[int, list[Optional[bytes]]] = {
            index: [] for index, loader in enumerate(loaders) if not _is_shared(loader)
        }

    def note_batch(self, batch: Any, index: int) -> None:
        if index in self.fingerprints:
            self.fingerprints[index].append(_fingerprint(batch))
        self.open(index + 1)

    def open(self, count: int) -> None:
        """Compares the first batches of the first ``count`` loaders. A rank joins for one that gave it none too."""
        while self._opened < count:
            if (index := self._opened) in self.fingerprints:
                firsts = self._strategy._gather_objects(self.fingerprints[index][:1], _COLLECTIVE)
                if firsts[0] in ([], [None]) or any(first != firsts[0] for first in firsts):
                    del self.fingerprints[index]
            self._opened += 1

    def keep_first(self, shares: list[Any], index: int) -> list[Any]:
        """For a loader on which all ranks have agreed."""
        if index not in self._announced:
            self._announced.add(index)
            rank_zero_warn(
                f"Every rank reads the same batches from prediction loader {index}, so it is taken to be unsharded, and"
                " only rank 0's predictions are kept. To share the work, make it yield another part on each rank."
            )
        return shares[:1]

    def parted_error(self, index: int, count: int) -> RuntimeError:
        """For a loader whose batches differ between the ranks after ``count`` equal ones have been written."""
        return RuntimeError(
            f"All ranks read the same first {count} batches from prediction loader {index}, so these were written once,"
            " but now they read different ones. Give each rank its own samples throughout, or pass `gather=False` to"
            " the prediction writer."
        )


def _is_shared(loader: Any) -> bool:
    is_settled = isinstance(_shared_loader(loader), _StreamedLoader)
    return is_settled or _is_dealt(loader) or isinstance(getattr(loader, "sampler", None), DistributedSampler)
