"""Tells whether the ranks read the same batches."""

import hashlib
import io
from collections.abc import Callable
from typing import Any, Optional

from lightning.fabric.strategies.launchers.supervised.board import _spans_hosts
from lightning.fabric.strategies.launchers.supervised.host_collectives import _gather_on_host
from lightning.fabric.strategies.launchers.supervised.pickling import _is_local_code
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.streams import _SWITCH
from lightning.fabric.utilities.tensor_pickler import _TensorPickler


class _NamingPickler(_TensorPickler):
    def reducer_override(self, obj: Any) -> Any:
        return (str, (obj.__qualname__,)) if _is_local_code(obj) else super().reducer_override(obj)


def _fingerprint(batch: Any) -> Optional[bytes]:
    """The same for equal batches on different ranks, or ``None`` for one that can't be pickled."""
    data = io.BytesIO()
    try:
        _NamingPickler(data, protocol=5).dump(batch)
    except Exception:
        return None
    return hashlib.sha256(data.getbuffer()).digest()


def _warn_of_equal_batches(first_batches: list[Any], gather_on_devices: Callable) -> None:
    """A collective, in which each rank gives the fingerprints of its loaders' first batches."""
    gather = gather_on_devices if _context.launch is None or _spans_hosts() else _gather_on_host
    ranks = gather(set(first_batches) - {None}, "comparison of the first batches")
    if ranks and set.intersection(*ranks):
        rank_zero_warn(
            f"All {len(ranks)} ranks got the same first batch to train on. If the rest is the same too, they only"
            f" repeat each other's work. {_SWITCH} A map-style dataset needs a `DistributedSampler`."
        )
