"""Takes the user's word on whether a prediction loader is sharded, and without it says what was guessed."""

from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.equal_batches import _fingerprint
from lightning.fabric.utilities.streams import _SWITCH, _is_sharded, _is_stream
from lightning.pytorch.loops.prediction_batches import _BatchGatherer
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


class _ReadingGatherer(_BatchGatherer):
    _way_out = "Pass `XLAStrategy(sharded_streams=True)` if each rank is given its own part"

    def start(self) -> None:
        super().start()
        self._readings: dict[int, Optional[bool]] = {}  # for each guess, whether it has come out as sharded
        for index in list(self._digests):
            wrapper = self._loop._combined_loader.flattened[index]  # type: ignore[union-attr]
            loader = getattr(wrapper, "_loader", wrapper)
            if _is_sharded(loader, getattr(self._trainer.strategy, "_sharded_streams", None)):
                del self._digests[index]
            elif _is_stream(loader):
                self._readings[index] = None

    def start_batch(self, batch: Any, index: int) -> None:
        super().start_batch(index in self._digests and _fingerprint(batch) or batch, index)

    def finish(self) -> Optional[list[Any]]:
        predictions = super().finish()
        for index in self._readings:
            self._say_sharded(index)
        return predictions

    def _open_loaders(self, count: int) -> None:
        opened = self._opened
        super()._open_loaders(count)
        for index in range(opened, count):
            if index in self._readings and index not in self._digests:
                self._say_sharded(index)

    def _say_sharded(self, index: int) -> None:
        if self._readings[index] is None:
            self._readings[index] = True
            rank_zero_warn(
                f"Prediction loader {index} is taken to be sharded, since the ranks' batches were not found equal, so"
                f" the predictions of all ranks are kept. {_SWITCH}"
            )

    def _keep_first(self, shares: list[Any], index: int) -> list[Any]:
        if self._readings.get(index) is None:
            self._readings[index] = False
            rank_zero_warn(
                f"Every rank reads the same batches from prediction loader {index}, so it is taken to be unsharded, and"
                f" only rank 0's predictions are kept. {_SWITCH}"
            )
        return shares[:1]
