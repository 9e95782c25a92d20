"""Chooses how a loader is shared."""

from typing import Any, Optional

from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.ranks import _Ranks
from lightning.fabric.utilities.sharing.loader import _SharedLoader, _Way
from lightning.fabric.utilities.sharing.sampled import _has_distributed_sampler, _SampledLoader, _shards_by_itself
from lightning.fabric.utilities.sharing.streamed import _StreamedLoader
from lightning.fabric.utilities.streams import _checked, _is_stream


def _share(
    loader: Any, ranks: _Ranks, way: _Way, deals_indices: bool, sharded_streams: Optional[bool]
) -> _SharedLoader:
    """All ranks must call it, unless ``deals_indices`` is off and the iterables are said to be sharded.

    Args:
        loader: Any iterable of batches.
        ranks: Those that share it.
        way: How its batches are dealt, if they are.
        deals_indices: Whether to deal out the batches of a map-style dataset.
        sharded_streams: Whether an iterable that doesn't say gives each rank its own part, if that is known.

    """
    loader = loader._given if isinstance(loader, _SharedLoader) else loader  # a `CombinedLoader` keeps the last stage's
    owners = (getattr(loader, "dataset", None), loader)
    answers = [_checked("sharded_stream", getattr(owner, "sharded_stream", None)) for owner in owners]
    is_sharded = next((answer for answer in (*answers, sharded_streams) if answer is not None), None)
    if not _is_stream(loader):
        is_dealt = deals_indices and not _has_distributed_sampler(loader) and not _shards_by_itself(loader, ranks)
        return _SampledLoader(loader, ranks, way, is_dealt)
    stream = _StreamedLoader(loader, ranks, way, is_sharded)
    if sized_len(loader) is not None:
        stream._settle()
    return stream
