"""Makes ``rank_zero_only.rank`` read as the rank of the calling thread."""

import threading
from typing import Any, Optional

from lightning.fabric.utilities.rank_zero import rank_zero_only


class _Thread(threading.local):
    rank: Optional[int] = None


_thread = _Thread()
_ranks_in_process: set[int] = set()


def _shares_process() -> bool:
    import torch_xla.runtime as xr

    return xr.world_size() > 1 and xr.addressable_device_count() > 1


def _set_thread_rank(rank: int) -> None:
    _thread.rank = rank
    _ranks_in_process.add(rank)
    rank_zero_only.rank = _ThreadRank()


def _of_int(name: str) -> Any:
    return lambda rank, *args: getattr(int(rank), f"__{name}__")(*args)


class _ThreadRank:
    """A thread that is no rank reads the lowest rank of its process."""

    __eq__, __lt__, __le__, __gt__, __ge__, __hash__ = map(_of_int, ("eq", "lt", "le", "gt", "ge", "hash"))
    __add__, __radd__, __mul__, __rmul__, __mod__ = map(_of_int, ("add", "radd", "mul", "rmul", "mod"))
    __bool__, __format__, __repr__ = map(_of_int, ("bool", "format", "repr"))

    def __index__(self) -> int:
        return min(_ranks_in_process) if _thread.rank is None else _thread.rank

    def __reduce__(self) -> tuple:
        return int, (int(self),)
