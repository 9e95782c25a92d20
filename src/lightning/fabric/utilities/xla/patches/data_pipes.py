"""PyTorch walks a ``DataPipe`` through a pickling hook of the whole process, so the ranks of one take turns."""

import functools
import os
import threading
from typing import Any

from torch.utils.data import graph


def _walk_data_pipes_in_turn() -> None:
    lock, walk = threading.Lock(), graph._list_connected_datapipes

    @functools.wraps(walk)
    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return walk(*args, **kwargs)

    graph._list_connected_datapipes = in_turn
    # A loader's worker must not inherit the other rank's hook
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
