"""What the XLA strategies for several cores do alike."""

from typing import Any

from torch import Tensor

from lightning.fabric.strategies.launchers.supervised.host_collectives import _broadcast_flag
from lightning.fabric.strategies.launchers.supervised.portable import _Portable
from lightning.fabric.utilities.xla.objects import _broadcast_object
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank, _shares_process


def _enter_rank(strategy: Any) -> None:
    """For Fabric, after Lightning's ``setup_environment`` has assigned a plain number to ``rank_zero_only.rank``."""
    # Some builds of torch have no `torch.distributed`
    from lightning.fabric.utilities.xla.patches.default_group import _join_default_group

    if _shares_process():
        _set_thread_rank(strategy.global_rank)
        strategy.barrier()  # the other thread may have just made that assignment
    _join_default_group()


def _broadcast(obj: Any, src: int) -> Any:
    """A strategy's ``broadcast``. Time limits send a decision on every step, which on one host costs no graph."""
    if (flag := _broadcast_flag(obj, src)) is not None:
        return flag
    return _broadcast_object(obj if isinstance(obj, (bool, Tensor)) else _Portable(obj, keeps_device=True), src)
