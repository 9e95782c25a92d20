"""Shares a loader between the ranks as the Trainer's current stage needs it."""

import math
from typing import Any, Optional

import torch
from torch.utils.data import RandomSampler

import lightning.pytorch as pl
from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.ranks import _Ranks, _ranks_of
from lightning.fabric.utilities.sharing.choice import _share
from lightning.fabric.utilities.sharing.loader import _SharedLoader, _Way
from lightning.fabric.utilities.sharing.sampled import _is_same_on_all_ranks
from lightning.fabric.utilities.sharing.streamed import _StreamedLoader
from lightning.fabric.utilities.sharing.undistributed import _is_undistributed
from lightning.pytorch.utilities.rank_zero import rank_zero_warn


def _share_for_stage(loader: Any, module: Optional["pl.LightningModule"]) -> Any:
    """A collective. The indices of a prediction loader have been dealt already."""
    trainer: Any = getattr(module, "_trainer", None)
    if trainer is None or (ranks := _ranks_of(strategy := trainer.strategy)) is None:
        return loader
    is_padded = trainer.training or (strategy._pad_eval is True and not trainer.predicting)
    distributes = trainer._accelerator_connector.use_distributed_sampler or _is_undistributed(loader)
    way = _Way.EVEN if is_padded else _Way.EXACT
    shared = _share(loader, ranks, way, distributes and not trainer.predicting, strategy._sharded_streams)
    if isinstance(shared, _StreamedLoader):
        if trainer.predicting:  # whose ranks exchange batches as they go, so no pass may start with a collective
            shared._open_now()
            shared._way = _Way.WHOLE if shared._is_dealt and trainer.predict_loop._runs_whole else way
            shared._limit = trainer._data_connector._prediction_limit(loader)
    elif not distributes or (trainer.predicting and trainer.predict_loop._runs_whole):
        shared._is_repeated = _is_same_on_all_ranks(shared._given, ranks)
        if shared._is_repeated and trainer.training:
            _warn_of_equal_batches(shared, ranks)
    elif shared._is_dealt and is_padded and trainer.state.fn != "fit":
        _warn_of_padding(shared, trainer)
    return shared


def _warn_of_equal_batches(loader: _SharedLoader, ranks: _Ranks) -> None:
    if (
        isinstance(loader.sampler, RandomSampler)
        and len(set(ranks.gather(torch.initial_seed(), "gather of seeds"))) > 1
    ):
        return
    rank_zero_warn(
        f"All {ranks.size} ranks got the same first batch to train on, so they only repeat each other's work. Leave"
        " `use_distributed_sampler=False` out, and the batches of any sampler are dealt out to them."
    )


def _warn_of_padding(loader: _SharedLoader, trainer: "pl.Trainer") -> None:
    rows, size = sized_len(loader._given.sampler) or 0, trainer.world_size
    if rows % size and not trainer._data_connector._warned_of_padding:
        trainer._data_connector._warned_of_padding = True
        rank_zero_warn(
            f"The {rows} rows of this dataset count as {math.ceil(rows / size) * size}, because some are repeated to"
            f" give the {size} ranks equal shares. To count each once, leave `pad_eval` out, or pass `pad_eval=False`."
        )
