import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import lightning.pytorch as pl
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops.prediction_gatherer import _closes_gatherer
from lightning.pytorch.loops.resuming.preemption import _stops_here
from lightning.pytorch.trainer import trainer as upstream
from lightning_tpu.graft import Amend, original


def _with_ranks_apart(save: Callable) -> Callable:
    """A hook for saving may gather what each rank has of its own, such as its place in the data."""

    @functools.wraps(save)
    def wrapper(trainer: "pl.Trainer", *args: Any, **kwargs: Any) -> None:
        with nullcontext() if (ranks := _ranks_of(trainer.strategy)) is None else ranks.apart():
            return save(trainer, *args, **kwargs)

    return wrapper


class Trainer(upstream.Trainer, metaclass=Amend):
    _predict_impl = _closes_gatherer(upstream.Trainer._predict_impl)
    save_checkpoint = _with_ranks_apart(upstream.Trainer.save_checkpoint)

    @property
    def received_sigterm(self) -> bool:
        if self.strategy._resumes_exactly:
            return _stops_here(self, self._signal_connector.received_sigterm)
        return original(Trainer.received_sigterm.fget)(self)
