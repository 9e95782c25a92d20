"""Makes torchmetrics sync over the XLA ranks, in one collective for a metric.

Through ``torch.distributed``, it would take two or three collectives for each state, and fail where a rank has no data.

"""

import functools
import threading
from typing import Any, Optional

import torch
from lightning_utilities.core.imports import RequirementCache
from torch import Tensor

from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.xla.objects import _gather_objects


class _Metrics(threading.local):
    cover_all_ranks = False


_metrics = _Metrics()


def _sync_in_one_collective() -> None:
    """Changes the ``Metric`` class, which reaches metrics wherever they are kept."""
    if not RequirementCache("torchmetrics"):
        return
    from torchmetrics import metric as module

    cls: Any = module.Metric
    sync, sync_dist = cls.sync, cls._sync_dist

    @functools.wraps(sync)
    def sync_on_xla(
        metric: Any,
        dist_sync_fn: Any = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Any = None,
    ) -> None:
        is_default = metric.distributed_available_fn in (None, module.jit_distributed_available)
        is_default &= (process_group or metric.process_group) in (None, torch.distributed.group.WORLD)
        if is_default and distributed_available is None and dist_sync_fn is None and _metrics.cover_all_ranks:
            dist_sync_fn, distributed_available = _gather_objects, lambda: True
        sync(metric, dist_sync_fn, process_group, should_sync, distributed_available)

    @functools.wraps(sync_dist)
    def sync_dist_on_xla(metric: Any, *args: Any, **kwargs: Any) -> None:
        if (args[0] if args else kwargs.get("dist_sync_fn")) is _gather_objects:
            _merge_states(metric)
        else:
            sync_dist(metric, *args, **kwargs)

    cls.sync, cls._sync_dist = sync_on_xla, sync_dist_on_xla


def _merge_states(metric: Any) -> None:
    """Takes one collective for the whole metric, so the ranks' lists and tensors may differ in length."""
    from torchmetrics.utilities.data import dim_zero_cat

    own = {}
    for name, reduction in metric._reductions.items():
        state = getattr(metric, name)
        own[name] = [dim_zero_cat(state)] if reduction is dim_zero_cat and isinstance(state, list) and state else state
    ranks = _gather_objects(own, f"sync of {type(metric).__name__}") or []

    for name, reduction in metric._reductions.items():
        states = [rank[name] for rank in ranks]
        merged: Any
        if isinstance(own[name], Tensor):
            merged = torch.stack(states) if len({state.shape for state in states}) == 1 else states
        else:
            merged = [item for state in states for item in state]
        if reduction is not None and len(merged):
            merged = reduction(merged)
        setattr(metric, name, move_data_to_device(merged, _device_of(own[name]) or metric.device))


def _device_of(state: Any) -> Optional[torch.device]:
    first = next(iter(state), None) if isinstance(state, list) else state
    return first.device if isinstance(first, Tensor) else None
