"""What the XLA strategies for several cores do alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Optional

from torch import Tensor
from typing_extensions import override

from lightning.fabric.strategies.launchers.supervised.host_collectives import _broadcast_flag
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.strategies.launchers.supervised.ranks import _TPURanks
from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.distributed.default import _default
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects
from lightning.fabric.utilities.xla.patches.metrics import _metrics
from lightning.fabric.utilities.xla.patches.own_collectives import _holding
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank, _shares_process


class _XLARanks(_TPURanks):
    @override
    def _gather_bytes(self, data: bytes, name: str) -> list[bytes]:
        return _gather_objects(data, name) or []

    @contextmanager
    @override
    def _in_default_group(self, group: Any) -> Iterator[None]:
        with (
            _overriding(_default, group=group),
            _overriding(_metrics, cover_all_ranks=False),
            _overriding(_holding, rank=group.rank()),
        ):
            yield


def _ranks_for(strategy: Any) -> Optional[_XLARanks]:
    """Once the strategy is launched."""
    return _XLARanks(strategy) if strategy.world_size > 1 else None


def _enter_rank(strategy: Any) -> None:
    """For Fabric, after Lightning's ``setup_environment`` has assigned a plain number to ``rank_zero_only.rank``."""
    # Some builds of torch have no `torch.distributed`
    from lightning.fabric.utilities.xla.patches.default_group import _join_default_group

    if _shares_process():
        _set_thread_rank(strategy.global_rank)
        strategy.barrier()  # the other thread may have just made that assignment
    _join_default_group()
    strategy._ranks = _ranks_for(strategy)


def _broadcast(obj: Any, src: int) -> Any:
    """A strategy's ``broadcast``. Time limits send a decision on every step, which on one host costs no graph."""
    if (flag := _broadcast_flag(obj, src)) is not None:
        return flag
    return _broadcast_object(obj if isinstance(obj, (bool, Tensor)) else _Portable(obj, keeps_device=True), src)
