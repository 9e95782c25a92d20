from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional, Union

from lightning.fabric.utilities.random_streams import _current_key, _drawing_from, _Streams
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.fabric.utilities.sharing.loader import _shared_loader
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loops import prediction_loop as upstream
from lightning.pytorch.loops.prediction_batches import _BatchGatherer
from lightning.pytorch.loops.prediction_sharding import _fill_progress_bar, _is_dealt
from lightning.pytorch.loops.prediction_whole import _WholeGatherer
from lightning.pytorch.strategies.launchers.launcher import _Launcher
from lightning.pytorch.utilities.types import _PREDICT_OUTPUT
from lightning_tpu.graft import Amend, original


class _PredictionLoop(upstream._PredictionLoop, metaclass=Amend):
    _gatherer: Union[_BatchGatherer, _WholeGatherer, None] = None
    _requested_return: Optional[bool] = None
    _random_key: Optional[int] = None

    @property
    def return_predictions(self) -> bool:
        return self._return_predictions

    @return_predictions.setter
    def return_predictions(self, return_predictions: Optional[bool] = None) -> None:
        self._requested_return = return_predictions
        if self.trainer.strategy._gathers_predictions is True:
            self._return_predictions = return_predictions is not False
            return
        original(_PredictionLoop.return_predictions.fset)(self, return_predictions)

    @property
    def skip(self) -> bool:
        if self._gatherer is not None:  # a rank without batches still joins the others' collectives
            return not self.trainer.strategy.reduce_boolean_decision(any(self.max_batches), all=False)
        return original(_PredictionLoop.skip.fget)(self)

    def setup_data(self) -> None:
        self._start_gathering()
        original(_PredictionLoop.setup_data)(self)

    def _start_gathering(self) -> None:
        strategy, launcher = self.trainer.strategy, self.trainer.strategy.launcher
        writers = [callback for callback in self.trainer.callbacks if isinstance(callback, BasePredictionWriter)]
        gathers = strategy._gathers_predictions or any(writer._gathers_predictions for writer in writers)
        if self._requested_return is None and writers and gathers and self.trainer.world_size > 1:
            self._return_predictions = False  # who has a writer may have more predictions than one rank can hold
        launchers_own = launcher._gatherer_class() if isinstance(launcher, _Launcher) else None
        gatherer_class = _WholeGatherer if strategy._shards_model is True else launchers_own or _BatchGatherer
        self._gatherer = gatherer_class.create(self)

    @property
    def _runs_whole(self) -> bool:
        return isinstance(self._gatherer, _WholeGatherer)

    def reset(self) -> None:
        original(_PredictionLoop.reset)(self)
        self._random_key = None
        if self._gatherer is not None:
            self._gatherer.start()

    def _is_dealt(self, dataloader_idx: int) -> bool:
        loaders: Any = self._combined_loader
        loader = loaders.flattened[dataloader_idx]
        return _is_dealt(loader) or (getattr(_shared_loader(loader), "_is_dealt", False) and not self._runs_whole)

    def _predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Optional[Iterator]
    ) -> None:
        is_dealt = dataloader_iter is None and self._is_dealt(dataloader_idx)
        if self._gatherer is not None and dataloader_iter is None:
            self._gatherer.start_batch(batch, dataloader_idx)
        if is_dealt:  # hooks get the index that one device has
            batch_idx = batch_idx * self.trainer.world_size + self.trainer.global_rank
        with self._drawing_for(dataloader_idx, batch_idx, is_dealt):
            original(_PredictionLoop._predict_step)(self, batch, batch_idx, dataloader_idx, dataloader_iter)
        if is_dealt:
            _fill_progress_bar(self.trainer, batch_idx, dataloader_idx)

    def _drawing_for(self, dataloader_idx: int, batch_idx: int, is_dealt: bool) -> AbstractContextManager:
        """One device would draw other numbers on the host for each batch."""
        if (ranks := _ranks_of(self.trainer.strategy)) is None:
            return nullcontext()
        self._random_key = self._random_key or _current_key()
        is_own = not is_dealt and not self._runs_whole
        return _drawing_from(_Streams(self._random_key, dataloader_idx, batch_idx), ranks.rank if is_own else None)

    def _store_data_for_prediction_writer(self, batch_idx: int, dataloader_idx: int) -> bool:
        if self._is_dealt(dataloader_idx):
            batch_idx //= self.trainer.world_size
        return original(_PredictionLoop._store_data_for_prediction_writer)(self, batch_idx, dataloader_idx)

    def on_run_end(self) -> Optional[_PREDICT_OUTPUT]:
        gathered = None if self._gatherer is None else self._gatherer.finish()
        results = original(_PredictionLoop.on_run_end)(self)
        return results if self._gatherer is None else gathered
