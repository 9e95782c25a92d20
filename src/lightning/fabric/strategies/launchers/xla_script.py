"""Ranks that each run the whole script: those of ``torchrun``, and of ``fabric.launch()`` without a function."""

import atexit
import functools
import os
import sys
from typing import Any

import torch

from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.rerun import _can_rerun, _is_script_rank, _rerun_script
from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.fabric.utilities.xla.backend import _refuse_running_runtime
from lightning.fabric.utilities.xla.device import _is_replicated, _seed_xla_devices
from lightning.fabric.utilities.xla.patches.index import _PATCHES, _When
from lightning.fabric.utilities.xla.start_up import _drop_presets, _start_runtime

_TWO_RANKS = "a process of a TPU v2 or v3 runs two ranks, and a script can be only one"


def _has_two_ranks_per_process() -> bool:
    from torch_xla._internal import tpu

    return tpu.num_logical_cores_per_chip() != 1


def _start_script_ranks(num_devices: int) -> None:
    """Returns only in a rank."""
    if _is_script_rank():
        return
    if _has_two_ranks_per_process():
        reason = _TWO_RANKS
    elif not _can_rerun() or _current.launch is not None:
        reason = "this is no script that can be started again for each rank"
    elif num_devices == 1:
        reason = "this strategy is for all cores, and `strategy='auto'` for one"
    else:
        _refuse_running_runtime()
        _rerun_script(num_devices)
    raise TypeError(
        f"Here, `fabric.launch()` needs to be called with a function: {reason}. Move the code that follows it into"
        " `def train(fabric): ...`, and call `fabric.launch(train)`."
    )


def _join_script_ranks(strategy: Any) -> None:
    """In a process that has been started as a rank, the strategy counts as launched from the start."""
    if _is_script_rank():
        _become_script_rank(strategy.num_processes)
        strategy._launched = True


@functools.cache
def _become_script_rank(num_devices: int) -> None:
    """Connects this process to the other ranks, as ``xmp.spawn`` does for its own."""
    import torch_xla.runtime as xr
    from torch_xla._internal import pjrt

    from lightning.fabric.utilities.xla.patches.default_group import _join_default_group

    if _has_two_ranks_per_process():
        raise RuntimeError(
            f"`torchrun` and `fabric run` can't start the ranks here: {_TWO_RANKS}. Start the script with `python`."
            " With Fabric, pass the code of the ranks as a function: `fabric.launch(train)`."
        )
    if (count := int(os.environ["LOCAL_WORLD_SIZE"])) != num_devices:
        raise ValueError(
            f"`torchrun` has started {count} processes on this host, for {num_devices} XLA devices. Use"
            " `devices='auto'` and one process for each device, or start the script with `python`."
        )
    if not _is_replicated():  # as it is after the script's own `init_process_group("xla")`
        _refuse_running_runtime()
        _drop_presets()
        _start_runtime(int(os.environ["LOCAL_RANK"]), count, pjrt.initialize_multiprocess)
    rank_zero_only.rank = xr.global_ordinal()
    torch.autograd.set_multithreading_enabled(False)  # its threads could not run a collective
    _seed_xla_devices(torch.initial_seed())
    _PATCHES.apply(_When.SEVERAL_CORES)
    _join_default_group()
    atexit.register(_finish_collectives, os.getpid())


def _finish_collectives(pid: int) -> None:
    """Another rank may still want to read a result that this one has left in its graph."""
    import torch_xla

    if os.getpid() == pid and not hasattr(sys, "last_value"):  # which an uncaught error sets
        torch_xla.sync(wait=True)
