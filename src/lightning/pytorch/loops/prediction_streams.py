"""Finds the prediction loaders that every rank reads whole, as an iterable that was written for one device is."""

from typing import Any, Optional

from torch.utils.data import DistributedSampler

from lightning.fabric.utilities.streams import _SWITCH, _fingerprint, _is_sharded, _is_stream
from lightning.pytorch.loops.prediction_gatherer import _COLLECTIVE
from lightning.pytorch.loops.prediction_sharding import _is_dealt
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


class _RepeatedLoaders:
    """Compares the ranks' batches, where neither a sampler nor the user says that a loader is sharded.

    Attributes:
        fingerprints: Those of this rank's batches, by the index of each loader that may be the same on every rank.

    """

    def __init__(self, loaders: list[Any], strategy: Any) -> None:
        self._strategy = strategy
        self._has_switch = hasattr(strategy, "_sharded_streams")
        self._opened = 0
        self._guessed: set[int] = set()  # the streams of which the user is told either outcome
        self._announced: set[int] = set()
        self.fingerprints: dict[int, list[Optional[bytes]]] = {}
        for index, wrapper in enumerate(loaders):
            loader = getattr(wrapper, "_loader", wrapper)
            is_shared = _is_dealt(wrapper) or isinstance(getattr(loader, "sampler", None), DistributedSampler)
            if not is_shared and not (self._has_switch and _is_sharded(loader, strategy._sharded_streams)):
                self.fingerprints[index] = []
                self._guessed |= {index} if self._has_switch and _is_stream(loader) else set()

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
                    self._announce_sharded(index)
            self._opened += 1

    def keep_first(self, shares: list[Any], index: int) -> list[Any]:
        """For a loader on which all ranks have agreed."""
        if index not in self._announced:
            self._announced.add(index)
            advice = "To share the work, make the loader yield a different part on each rank."
            rank_zero_warn(
                f"Every rank reads the same batches from prediction loader {index}, so it is taken to be unsharded, and"
                f" only rank 0's predictions are kept. {_SWITCH if self._has_switch else advice}"
            )
        return shares[:1]

    def parted_error(self, index: int, count: int) -> RuntimeError:
        """For a loader whose batches differ between the ranks after ``count`` equal ones have been written."""
        switch = "Pass `XLAStrategy(sharded_streams=True)` if each rank is given its own part"
        way_out = switch if self._has_switch else "Give each rank its own samples throughout"
        return RuntimeError(
            f"All ranks read the same first {count} batches from prediction loader {index}, so these were written once,"
            f" but now they read different ones. {way_out}, or pass `gather=False` to the prediction writer."
        )

    def finish(self) -> None:
        for index in sorted(self._guessed):
            self._announce_sharded(index)

    def _announce_sharded(self, index: int) -> None:
        if index in self._guessed - self._announced:
            self._announced.add(index)
            rank_zero_warn(
                f"Prediction loader {index} is taken to be sharded, since the ranks' batches were not found equal, so"
                f" the predictions of all ranks are kept. {_SWITCH}"
            )
