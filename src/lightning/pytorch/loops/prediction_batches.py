"""Brings each batch to the writers on rank 0 as it is predicted, so that no rank holds more than one."""

from typing import Any, NamedTuple, Optional

from lightning.fabric.utilities.overriding import _overriding
from lightning.pytorch.loops.prediction_gatherer import _BATCH_HOOKS, _COLLECTIVE, _PredictionGatherer, _wants_batches
from lightning.pytorch.loops.prediction_sharding import _is_dealt
from lightning.pytorch.loops.prediction_streams import _RepeatedLoaders


class _Batch(NamedTuple):
    prediction: Any
    indices: list[int]
    batch: Any
    fingerprint: Optional[bytes]


class _BatchGatherer(_PredictionGatherer):
    """Also serves writers of batches, and keeps one copy of a loader that every rank reads whole."""

    def start(self) -> None:
        self._batch_hooks = [[getattr(writer, name) for name in _BATCH_HOOKS] for writer in self._writers]
        super().start()
        loaders = self._loop._combined_loader.flattened  # type: ignore[union-attr]
        self._repeated = _RepeatedLoaders(loaders if self.is_active else [], self._trainer.strategy)
        self._delivered = [0] * self._loop.num_dataloaders
        self._finished = 0
        self._sender = next(filter(_wants_batches, self._writers), None)
        if self._sender is not None:
            self.hooks.enter_context(_overriding(self._sender, on_predict_batch_end=self._send_batch))

    def start_batch(self, batch: Any, index: int) -> None:
        self._finish_loaders(index)
        self._loop.current_batch_indices = []  # or a loader that has none would show the last one's
        self._repeated.note_batch(batch, index)

    def finish(self) -> Optional[list[Any]]:
        self._finish_loaders(self._loop.num_dataloaders)
        return super().finish()

    def _gather_loader(self, index: int) -> list[Any]:
        shares, own = super()._gather_loader(index), self._repeated.fingerprints.get(index)
        ranks = [] if own is None else self._gather(own)
        return self._repeated.keep_first(shares, index) if ranks and all(its == ranks[0] for its in ranks) else shares

    def _finish_loaders(self, count: int) -> None:
        """Joins the exchanges of ranks that have more batches than this one."""
        while self._finished < count:
            self._repeated.open(self._finished + 1)
            while self._sender is not None and self._exchange(None, self._finished):
                pass
            self._finished += 1

    def _send_batch(self, _: Any, __: Any, prediction: Any, batch: Any, batch_idx: int, index: int = 0) -> None:
        fingerprint = self._repeated.fingerprints.get(index, [None])[-1]
        self._exchange(_Batch(prediction, self._loop.current_batch_indices, batch, fingerprint), index)
        # The loader would keep every index until the end
        loader: Any = self._loop._combined_loader.flattened[index]  # type: ignore[union-attr]
        if hasattr(getattr(loader, "batch_sampler", None), "seen_batch_indices"):
            position = batch_idx // self._trainer.world_size if _is_dealt(loader) else batch_idx
            loader.batch_sampler.seen_batch_indices[position] = []

    def _gather_batches(self, own: Optional[_Batch], index: int) -> list[Optional[_Batch]]:
        """What each rank has. Rank 0 needs that, and a rank that has nothing needs to know whether to call again."""
        return self._trainer.strategy._gather_objects(own, _COLLECTIVE)

    def _exchange(self, own: Optional[_Batch], index: int) -> bool:
        """Writes one batch from each rank that has one. Returns whether a rank without one must call again."""
        batches = [batch for batch in self._gather_batches(own, index) if batch is not None]
        if not self._trainer.is_global_zero or not batches:
            return bool(batches)

        if index in self._repeated.fingerprints:
            if [batch.fingerprint for batch in batches] != [batches[0].fingerprint] * self._trainer.world_size:
                raise self._repeated.parted_error(index, self._delivered[index])
            batches = self._repeated.keep_first(batches, index)
        loader_args = (index,) if self._loop.num_dataloaders > 1 else ()
        trainer, module = self._trainer, self._trainer.lightning_module
        with self._as_one_device(), _overriding(self._loop, current_batch_indices=[]):
            for prediction, indices, batch, _ in batches:
                self._loop.current_batch_indices = indices
                for on_start, on_end in self._batch_hooks:
                    on_start(trainer, module, batch, self._delivered[index], *loader_args)
                    on_end(trainer, module, prediction, batch, self._delivered[index], *loader_args)
                self._delivered[index] += 1
        return True
