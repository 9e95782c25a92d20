import functools
from collections.abc import Callable
from typing import Any, Optional

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.random_streams import _common_key, _drawing_from, _Streams
from lightning.fabric.utilities.ranks import _ranks_of
from lightning.pytorch.loops import training_epoch_loop as upstream
from lightning_tpu.graft import Amend, original


def _with_own_draws(advance: Callable) -> Callable:
    """On the host, the ranks draw the same single numbers in a step, and each its own arrays."""

    @functools.wraps(advance)
    def wrapper(loop: Any, *args: Any, **kwargs: Any) -> None:
        if (record := loop.trainer.fit_loop._record) is not None:
            record.step_before = loop.global_step
        if (ranks := _ranks_of(loop.trainer.strategy)) is None:
            return advance(loop, *args, **kwargs)
        with _drawing_from(_Streams(loop._random_key, loop.total_batch_idx), ranks.rank):
            return advance(loop, *args, **kwargs)

    return wrapper


class _TrainingEpochLoop(upstream._TrainingEpochLoop, metaclass=Amend):
    # What the steps of the epoch derive their random numbers from
    _random_key: Optional[int] = None

    advance = _with_own_draws(upstream._TrainingEpochLoop.advance)

    def reset(self) -> None:
        if self.trainer.fit_loop._resumption is not None:  # which has set the counters
            return

        original(_TrainingEpochLoop.reset)(self)

    def on_run_start(self, data_fetcher: Any) -> None:
        fit_loop = self.trainer.fit_loop
        resumption, fit_loop._resumption, fit_loop._must_run = fit_loop._resumption, None, False
        # A loop that resumes is left its iterator
        with _overriding(fit_loop, _resuming_from_checkpoint=fit_loop.is_resuming or resumption is not None):
            original(_TrainingEpochLoop.on_run_start)(self, data_fetcher)
        if resumption is not None:
            resumption.finish_step(data_fetcher)
        elif (ranks := _ranks_of(self.trainer.strategy)) is not None:
            self._random_key = _common_key(ranks)

    def _broadcast_sigterm_tensor(self) -> None:
        if not self.trainer.strategy._broadcasts_sigterm:
            return

        original(_TrainingEpochLoop._broadcast_sigterm_tensor)(self)
