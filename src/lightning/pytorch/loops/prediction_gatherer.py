"""Brings the predictions of all ranks together, in the order that one device would give."""

import hashlib
import itertools
import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

import torch
from torch.utils.data import DataLoader, DistributedSampler

import lightning.pytorch as pl
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies.launchers.supervised.board import _alone, _is_one_host, _speaks_for_host
from lightning.fabric.strategies.launchers.supervised.gather import _gather_on_host
from lightning.fabric.utilities.tensor_pickler import _to_bytes
from lightning.fabric.utilities.xla.objects import _gather_objects
from lightning.pytorch.callbacks import BasePredictionWriter, RichProgressBar, TQDMProgressBar
from lightning.pytorch.loops.prediction_sharding import _deal_batches
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, XLAStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.rank_zero import rank_zero_info, rank_zero_warn

_COLLECTIVE = "gather of predictions"
_BATCH_HOOKS = ("on_predict_batch_start", "on_predict_batch_end")
_RUN_HOOKS = ("on_predict_start", "on_predict_epoch_start", "on_predict_epoch_end", "on_predict_end", "teardown")


class _Batch(NamedTuple):
    prediction: Any
    indices: list[int]
    batch: Any
    digest: Optional[bytes]


@dataclass
class _Loader:
    """How one loader's batches are spread over the ranks."""

    is_dealt: bool = False
    is_opened: bool = False
    # Every rank reads the whole of an iterable that was written for one device. Comparing batches shows that.
    may_repeat: bool = False
    digests: list[Optional[bytes]] = field(default_factory=list)
    delivered: int = 0
    finished_ranks: set[int] = field(default_factory=set)


class _PredictionGatherer:
    """Serves one prediction run. No rank is left waiting, however many batches each has."""

    def __init__(self, loop: "pl.loops._PredictionLoop", writers: list[BasePredictionWriter]) -> None:
        self._loop = loop
        self._trainer = loop.trainer
        self._writers = writers
        self._dealt: list[DataLoader] = []
        self._loaders: list[_Loader] = []
        self._finished_loaders = 0
        self._batch_hooks: list[list[Callable]] = []
        self._gathers_batches = False
        self._on_one_host = _is_one_host(self._trainer.world_size)  # of XLA devices
        self._gathered: dict[str, Any] = {}
        self._cleanup = ExitStack()
        self.local_batch_idx = 0

    @classmethod
    def create(cls, loop: "pl.loops._PredictionLoop", requested: Optional[bool]) -> Optional["_PredictionGatherer"]:
        """Decides whether this run gathers, and whether it returns predictions, given ``return_predictions``."""
        strategy = loop.trainer.strategy
        on_xla = isinstance(strategy, XLAStrategy)
        writers = [callback for callback in loop.trainer.callbacks if isinstance(callback, BasePredictionWriter)]
        gathered = [
            writer
            for writer in writers
            if writer._gathers_predictions or writer._gathers_predictions is None and on_xla
        ]
        if not on_xla and (not gathered or strategy.world_size == 1):
            return None
        if not isinstance(strategy, DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
            raise MisconfigurationException(
                f"`{type(gathered[0]).__name__}(gather=True)` needs a DDP or XLA strategy, where a rank can predict"
                f" without the others. Found `{type(strategy).__name__}`. Pass `gather=False` for a call per rank."
            )
        loop._return_predictions = not writers if requested is None else requested
        if gathered:
            rank_zero_info(
                f"`{type(gathered[0]).__name__}` is gathered: it runs on global rank 0 with the predictions of all"
                f" {strategy.world_size} ranks. Pass `gather=False` to `BasePredictionWriter` for one call per rank."
            )
        return cls(loop, gathered)

    @property
    def _gathers_epoch(self) -> bool:
        return self._loop.return_predictions or any(writer.interval.on_epoch for writer in self._writers)

    @property
    def _is_active(self) -> bool:
        return self._loop.return_predictions or bool(self._writers)

    def shard(self, dataloader: DataLoader) -> Optional[DataLoader]:
        """This rank's share, or ``None`` to leave the loader to the distributed sampler."""
        rows = getattr(dataloader.sampler, "__len__", lambda: 0)()
        if not self._is_active and rows >= self._trainer.world_size:  # with fewer, that sampler fails
            return None
        dataloader, is_dealt = _deal_batches(dataloader, self._trainer, self._all_gather)
        self._dealt += [dataloader] if is_dealt else []
        return dataloader

    def start(self) -> None:
        """Takes over the gathered writers' hooks, until :meth:`close`."""
        assert self._loop._combined_loader is not None
        for wrapped in self._loop._combined_loader.flattened:
            dataloader = getattr(wrapped, "_loader", wrapped)
            is_dealt = any(dataloader is dealt for dealt in self._dealt)
            is_sharded = is_dealt or isinstance(getattr(dataloader, "sampler", None), DistributedSampler)
            self._loaders.append(_Loader(is_dealt, may_repeat=self._is_active and not is_sharded))

        self._batch_hooks = [[getattr(writer, name) for name in _BATCH_HOOKS] for writer in self._writers]
        sender = next((writer for writer in self._writers if _wants_batches(writer)), None)
        for writer in self._writers:
            hooks: dict[str, Callable] = dict.fromkeys((*_RUN_HOOKS, *_BATCH_HOOKS), lambda *_, **__: None)
            if self._trainer.is_global_zero:
                hooks.update({name: self._as_one_device()(getattr(writer, name)) for name in _RUN_HOOKS})
            if writer is sender:
                hooks["on_predict_batch_end"] = self._send_batch
            self._cleanup.enter_context(_overriding(writer, **hooks))
        self._gathers_batches = sender is not None

    def close(self) -> None:
        self._cleanup.close()

    def start_batch(self, batch: Any, batch_idx: int, dataloader_idx: int) -> int:
        """Returns the ``batch_idx`` that the hooks get."""
        self._finish_loaders(dataloader_idx)
        self.local_batch_idx = batch_idx
        self._loop.current_batch_indices = []  # or a loader that has none would show the last one's
        loader = self._loaders[dataloader_idx]
        if loader.may_repeat:
            loader.digests.append(_digest(batch))
        self._open(loader)
        return batch_idx * self._trainer.world_size + self._trainer.global_rank if loader.is_dealt else batch_idx

    def finish(self) -> Optional[list[Any]]:
        """Delivers what is left. Returns all predictions, on the ranks that return them."""
        self._finish_loaders(len(self._loaders))
        if not self._gathers_epoch:
            return None
        loop = self._loop
        returns = loop.return_predictions
        receives = returns and (not isinstance(self._trainer.strategy, XLAStrategy) or _speaks_for_host())
        predictions, indices = [], []
        for index, loader in enumerate(self._loaders):
            own = (loop._predictions[index], loop.epoch_batch_indices[index], loader.digests)
            if self._on_one_host:
                shares = _gather_on_host(own, _COLLECTIVE)
            else:
                shares = self._gather(own, to_all=returns, receive=receives or self._trainer.is_global_zero)
            if shares is not None:
                if loader.may_repeat and all(share[2] == loader.digests for share in shares):
                    shares = self._keep_first(shares, index)
                predictions.append(_interleave([share[0] for share in shares]))
                indices.append(_interleave([share[1] for share in shares]))
        self._gathered = {"_predictions": predictions, "epoch_batch_indices": indices}
        return (predictions[0] if len(predictions) == 1 else predictions) if receives else None

    def _open(self, loader: _Loader) -> None:
        if loader.may_repeat and not loader.is_opened:
            firsts = self._all_gather(loader.digests[0] if loader.digests else None)
            loader.may_repeat = len(set(firsts)) == 1 and firsts[0] is not None
        loader.is_opened = True

    def _finish_loaders(self, count: int) -> None:
        """Joins the exchanges of ranks that have more batches than this one."""
        for index in range(self._finished_loaders, count):
            self._open(self._loaders[index])
            while self._gathers_batches and self._exchange(None, index):
                pass
            self._finished_loaders = index + 1
            self._fill_progress_bar(index)

    def _fill_progress_bar(self, dataloader_idx: int) -> None:
        """Rank 0's bar counts all ranks' batches, and would stop at the last one that rank 0 has run."""
        bar: Any = self._trainer.progress_bar_callback
        total = self._loop.max_batches[dataloader_idx]
        if self._loaders[dataloader_idx].is_dealt and self._trainer.is_global_zero and 0 < total < math.inf:
            # Without the hook of a subclass, which may expect a batch
            base: Any = next((cls for cls in (TQDMProgressBar, RichProgressBar) if isinstance(bar, cls)), None)
            if base is not None:
                module = self._trainer.lightning_module
                base.on_predict_batch_end(bar, self._trainer, module, None, None, int(total) - 1, dataloader_idx)

    def _send_batch(
        self, _: Any, __: Any, prediction: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        loader = self._loaders[dataloader_idx]
        digest = loader.digests[-1] if loader.may_repeat else None
        self._exchange(_Batch(prediction, self._loop.current_batch_indices, batch, digest), dataloader_idx)
        # The loader would keep every index until the end
        assert self._loop._combined_loader is not None
        batch_sampler: Any = getattr(self._loop._combined_loader.flattened[dataloader_idx], "batch_sampler", None)
        if hasattr(batch_sampler, "seen_batch_indices"):
            batch_sampler.seen_batch_indices[self.local_batch_idx] = []

    def _exchange(self, own: Optional[_Batch], dataloader_idx: int) -> bool:
        """Writes one batch from each rank that has one. Returns whether a rank without one must call again."""
        loader = self._loaders[dataloader_idx]
        if self._on_one_host:  # a rank says once that it has no more
            offered = _gather_on_host(own, _COLLECTIVE, skip=loader.finished_ranks)
            loader.finished_ranks = {rank for rank, batch in enumerate(offered or ()) if batch is None}
        else:
            offered = self._gather(own, to_all=True, receive=own is None or self._trainer.is_global_zero)
        batches = [batch for batch in offered or () if batch is not None]
        if not self._trainer.is_global_zero or not batches:
            return bool(batches)

        if loader.may_repeat:
            if [batch.digest for batch in batches] != [batches[0].digest] * self._trainer.world_size:
                raise RuntimeError(
                    f"All ranks read the same first {loader.delivered} batches from prediction loader {dataloader_idx},"
                    " so these were written once, but now they read different ones. Give each rank its own samples"
                    " throughout, or pass `gather=False` to the prediction writer."
                )
            batches = self._keep_first(batches, dataloader_idx)
        loader_args = (dataloader_idx,) if len(self._loaders) > 1 else ()
        trainer, module = self._trainer, self._trainer.lightning_module
        for prediction, indices, batch, _ in batches:
            with self._as_one_device(), _overriding(self._loop, current_batch_indices=indices):
                for on_start, on_end in self._batch_hooks:
                    on_start(trainer, module, batch, loader.delivered, *loader_args)
                    on_end(trainer, module, prediction, batch, loader.delivered, *loader_args)
            loader.delivered += 1
        return True

    def _keep_first(self, shares: list, dataloader_idx: int) -> list:
        if not self._loaders[dataloader_idx].delivered:
            rank_zero_warn(
                f"Every rank reads the same batches from prediction loader {dataloader_idx}, so only rank 0's"
                " predictions are kept. To share the work, make the loader yield a different part on each rank."
            )
        return shares[:1]

    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        """Shows a writer all predictions, and a world of one in which no collective waits."""
        with (
            _alone(),
            _overriding(self._loop, **self._gathered),
            _overriding(
                self._trainer.strategy,
                cluster_environment=LightningEnvironment(),
                barrier=lambda *_, **__: None,
                broadcast=lambda obj, *_, **__: obj,
                all_gather=lambda tensor, *_, **__: tensor,
                reduce=lambda tensor, *_, **__: tensor,
                reduce_boolean_decision=lambda decision, *_, **__: decision,
            ),
        ):
            yield

    def _all_gather(self, obj: Any) -> Any:
        return self._gather(obj, to_all=True, receive=True)

    def _gather(self, obj: Any, to_all: bool, receive: bool) -> Optional[list[Any]]:
        """Every rank's object where ``receive`` is set. Unless ``to_all`` is set everywhere, that is rank 0 alone."""
        if isinstance(self._trainer.strategy, XLAStrategy):
            return _gather_objects(obj, _COLLECTIVE, receive)
        received: list[Any] = [None] * self._trainer.world_size
        if to_all:
            torch.distributed.all_gather_object(received, _to_bytes(obj))
        else:
            torch.distributed.gather_object(_to_bytes(obj), received if receive else None)
        return [pickle.loads(data) for data in received] if receive else None  # noqa: S301


def _wants_batches(writer: BasePredictionWriter) -> bool:
    overridden = (getattr(type(writer), name) is not getattr(BasePredictionWriter, name) for name in _BATCH_HOOKS)
    return writer.interval.on_batch or any(overridden)


@contextmanager
def _overriding(obj: Any, **attributes: Any) -> Iterator[None]:
    previous = {name: vars(obj)[name] for name in attributes if name in vars(obj)}
    vars(obj).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(obj)[name]
        vars(obj).update(previous)


def _interleave(shares: list[list[Any]]) -> list[Any]:
    missing = object()
    steps = itertools.zip_longest(*shares, fillvalue=missing)
    return [item for step in steps for item in step if item is not missing]


def _digest(batch: Any) -> Optional[bytes]:
    try:
        return hashlib.sha256(_to_bytes(batch)).digest()
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
