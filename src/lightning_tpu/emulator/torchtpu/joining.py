"""Refuses the groups that TorchTPU can't make, or would wait in for ever."""

import itertools
import os
from datetime import timedelta
from typing import Any

from lightning_tpu.emulator import EmulatorError

_PATIENCE = timedelta(seconds=60)
_turns = itertools.count()


def check_group(store: Any, size: int, timeout: timedelta) -> None:
    """A group of several ranks is made in a meeting of all, where each must be in a group of that size."""
    world_size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    if world_size % size:
        raise RuntimeError(f"TorchTPU has no group of {size} ranks among {world_size}, which it does not divide.")
    if size == 1:
        return
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    meeting = f"emulated group {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)} {next(_turns)}"
    keys = [f"{meeting} {other}" for other in range(world_size)]
    store.set(keys[rank], f"{size} {os.environ.get('NODE_RANK')} {os.getppid()}")
    try:
        store.wait(keys, min(timeout, _PATIENCE))
    except RuntimeError:
        ranks = []
    else:
        ranks = [tuple(value.split()) for value in store.multi_get(keys)]
    if {int(its_size) for its_size, *_ in ranks} != {size}:
        raise EmulatorError(
            f"Not every rank has joined a group of {size}, so TorchTPU would hang. Split all ranks into groups of one"
            " size, as `new_subgroups` and `init_device_mesh` do."
        )
    if int(os.environ.get("TORCH_TPU_DEVICES_PER_HOST", 1)) > 1 and len(set(ranks)) > len({its[1] for its in ranks}):
        raise EmulatorError("With TORCH_TPU_DEVICES_PER_HOST, TorchTPU hangs unless a host's ranks have one parent.")
