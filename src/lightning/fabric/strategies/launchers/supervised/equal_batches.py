"""Warns when all ranks train on the same batches."""

from collections.abc import Callable
from typing import Any

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.strategies.launchers.supervised.current import _current
from lightning.fabric.strategies.launchers.supervised.host_collectives import _gather_on_host
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.streams import _SWITCH


def _warn_of_equal_batches(first_batches: list[Any], gather_on_devices: Callable) -> None:
    """A collective, in which each rank gives the fingerprints of its loaders' first batches."""
    gather = gather_on_devices if _current.launch is None or _spans_hosts() else _gather_on_host
    ranks = gather(set(first_batches) - {None}, "comparison of the first batches")
    if ranks and set.intersection(*ranks):
        rank_zero_warn(
            f"All {len(ranks)} ranks got the same first batch to train on. If the rest is the same too, they only"
            f" repeat each other's work. {_SWITCH} A map-style dataset needs a `DistributedSampler`."
        )
