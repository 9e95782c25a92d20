"""Gathers predictions through the launch's sockets on one host, and only where they are needed on several."""

from collections.abc import Collection
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts, _speaks_for_host
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.host_collectives import _gather_on_host
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.pytorch.loops.prediction_batches import _Batch, _BatchGatherer
from lightning.pytorch.loops.prediction_gatherer import _COLLECTIVE


class _HostGatherer(_BatchGatherer):
    def start(self) -> None:
        super().start()
        self._finished_ranks: list[set[int]] = [set() for _ in range(self._loop.num_dataloaders)]

    def _gather(self, share: Any) -> list[Any]:
        if not _spans_hosts():
            return _gather_on_rank_zero(share)
        receives = self._trainer.is_global_zero or (self._loop.return_predictions and _speaks_for_host())
        return _current.launch.backend.gather(_Portable(share), _COLLECTIVE, receives) or []

    def _gather_batches(self, own: Optional[_Batch], index: int) -> list[Optional[_Batch]]:
        if _spans_hosts():
            receives = own is None or self._trainer.is_global_zero
            return _current.launch.backend.gather(_Portable(own), _COLLECTIVE, receives) or []
        # A rank says once that it has no more
        offered = _gather_on_rank_zero(own, skip=self._finished_ranks[index])
        self._finished_ranks[index] = {rank for rank, batch in enumerate(offered) if batch is None}
        return offered


def _gather_on_rank_zero(share: Any, skip: Collection[int] = ()) -> list[Any]:
    """Rank 0 reads its own share last, so that its device works while the others' arrive."""
    if _current.progress.rank != 0:
        return _gather_on_host(_Portable(share), _COLLECTIVE) or []
    _, *others = _gather_on_host(None, _COLLECTIVE, skip) or []
    return [_Portable(share).arrive_here(), *others]
