"""Keeps the rank per thread, because TPU v2 and v3 run two ranks in each process."""

import functools
import threading
from typing import Any, Optional

from lightning.fabric.utilities.rank_zero import rank_zero_only

_rank_local = threading.local()  # inherited by the threads that a rank starts
_ranks_in_process: set[int] = set()
_setup_lock = threading.Lock()


def _require_several_devices(strategy: str, devices: Optional[list]) -> None:
    if devices is not None and len(devices) == 1:
        raise NotImplementedError(
            f"The `{strategy}` does not support running on a single device, because PJRT starts either all of a host's"
            " devices or none. Use all devices, or the `SingleDeviceXLAStrategy`."
        )


def _set_rank(rank: int) -> None:
    """Sets ``rank_zero_only.rank`` for the calling thread and for the threads that it starts."""
    import torch_xla.runtime as xr

    _rank_local.rank = rank
    if xr.addressable_device_count() == 1:
        rank_zero_only.rank = rank
        return
    with _setup_lock:
        if not _ranks_in_process:
            _pass_rank_to_new_threads()
        _ranks_in_process.add(rank)
        rank_zero_only.rank = _ThreadRank()


def _pass_rank_to_new_threads() -> None:
    """Without this, a data loader's thread would take itself for the first device of the process."""
    import torch_xla

    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_rank(thread: Any) -> None:
        if hasattr(_rank_local, "rank"):
            inherited, device, run = dict(vars(_rank_local)), torch_xla.device(), thread.run

            def run_with_rank() -> None:
                del thread.run
                vars(_rank_local).update(inherited)
                torch_xla.device(device.index)
                run()

            thread.run = run_with_rank
        start(thread)

    threading.Thread.start = start_with_rank  # type: ignore[method-assign,assignment]


@functools.total_ordering
class _ThreadRank:
    """Reads as the rank of the thread that asks."""

    def __index__(self) -> int:
        return _rank_local.rank if hasattr(_rank_local, "rank") else min(_ranks_in_process)

    def __eq__(self, other: object) -> bool:
        return int(self) == other

    def __lt__(self, other: int) -> bool:
        return int(self) < other

    def __hash__(self) -> int:
        return int(self)

    def __bool__(self) -> bool:
        return self != 0

    def __add__(self, other: int) -> int:
        return int(self) + other

    __radd__ = __add__

    def __mul__(self, other: int) -> int:
        return int(self) * other

    __rmul__ = __mul__

    def __mod__(self, other: int) -> int:
        return int(self) % other

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __repr__(self) -> str:
        return str(int(self))

    def __reduce__(self) -> tuple:
        return int, (int(self),)
