"""Makes logged values cover all ranks, whether or not all have logged them.

``self.log`` keeps a value on its rank. The functions here run at points that all ranks reach, so reading a value never
takes a collective, and one rank may do it alone.

"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

import lightning.pytorch as pl
from lightning.fabric.utilities.ranks import _ranks_of

_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean,
    "sum": sum,
    "min": lambda values: math.nan if any(map(math.isnan, values)) else min(values),
    "max": lambda values: math.nan if any(map(math.isnan, values)) else max(values),
}
_COMBINE: dict[str, Callable] = {"mean": torch.add, "sum": torch.add, "min": torch.minimum, "max": torch.maximum}
_NEUTRAL = {"mean": 0.0, "sum": 0.0, "min": math.inf, "max": -math.inf}
_STATES = ("value", "cumulated_batch_size")
_AFTER_STEP = "after the step"  # the point that every training step reaches


class _Total(NamedTuple):
    """One rank's part of an epoch's value. A torchmetric has neither number."""

    meta: Any
    value: Optional[float]
    rows: Optional[float]


def _share_step_values(trainer: "pl.Trainer", point: Optional[str] = None) -> None:
    """Reduces the values that training steps have logged since the last call. It adds no graph and no read on one host.

    Args:
        trainer: Whose values to reduce.
        point: A place within each step, for the values of ``training_step``. Where asking the other ranks for their
            keys would wait for the device, they keep to those of the epoch's first step, and of later calls without a
            point. Such a call is for when values are about to be used, and covers those of all hooks.

    """
    loop, ranks = trainer.fit_loop.epoch_loop, _ranks_of(trainer.strategy)
    results = loop._results
    if ranks is None:
        return
    own = {key: batch for key, batch in results._unshared.items() if point is None or _is_of_step(results[key])}
    announced = ranks.try_gather(own, "comparison of logged keys")
    if announced is None and (point is None or not results._is_past_first_step):
        announced = ranks.gather(own, "comparison of logged keys")
    is_everywhere = announced is not None and all(its == own for its in announced)
    if announced is None:
        layout = results._layouts.get(point, [])
        counted = own.keys() & layout
    else:
        layout = list(dict.fromkeys(key for its in announced for key in its))
        counted = {key for key in own if all(own[key] >= its.get(key, 0) for its in announced)}
        if not is_everywhere:
            _add_missing(results, trainer, ranks.gather(_metas(results, list(own)), "alignment of logged values"))
        _keep_for_later_steps(results, layout, point or _AFTER_STEP)
    results._unshared = {key: batch for key, batch in results._unshared.items() if key not in own or key not in layout}

    groups = defaultdict(list)
    for key in layout:
        groups[results[key].meta.reduce_fx.__name__].append(key)
    control = trainer.strategy._graph_control
    with control.deferring_collectives(), torch.no_grad():
        for reduction, group in groups.items():
            device, latest = trainer.lightning_module.device, [results[key]._forward_cache for key in group]
            if is_everywhere:
                reduce = partial(ranks.reduce, reduction=reduction)
                values = control.reduce_together([_as_float(value, device) for value in latest], reduce)
            else:
                values = _reduce_where_logged(latest, [key in counted for key in group], reduction, trainer)
            for key, value in zip(group, values):
                results[key]._forward_cache, results[key].has_reset = value, False


def _is_of_step(item: Any) -> bool:
    return item.meta.fx == "training_step"


def _keep_for_later_steps(results: Any, keys: list[str], point: str) -> None:
    earlier = results._layouts.get(point, []) if results._is_past_first_step else []
    results._layouts[point] = list(dict.fromkeys([*earlier, *(key for key in keys if _is_of_step(results[key]))]))


def _as_float(value: Tensor, device: torch.device) -> Tensor:
    return (
        value if value.dtype == torch.float32 and value.device.type == device.type else value.to(device, torch.float32)
    )


def _reduce_where_logged(latest: list, is_new: list[bool], reduction: str, trainer: "pl.Trainer") -> list[Tensor]:
    """A value that no rank has logged anew stays as it is."""
    device, reduce = trainer.lightning_module.device, trainer.strategy._ranks.reduce  # type: ignore[union-attr]
    before = torch.stack([torch.zeros((), device=device) if old is None else _as_float(old, device) for old in latest])
    (counts,) = trainer.strategy._graph_control.send([torch.tensor(is_new, dtype=torch.float32, device="cpu")], device)
    values = torch.where(counts > 0, before, _NEUTRAL[reduction])
    if reduction in ("mean", "sum"):
        values, counts = reduce(torch.stack([values, counts]), "sum")
    else:
        values, counts = reduce(values, reduction), reduce(counts, "sum")
    return list(torch.where(counts > 0, values / counts if reduction == "mean" else values, before))


def _share_epoch_values(results: Any, trainer: "pl.Trainer") -> None:
    """Reduces, on the host, the epoch's values that have changed since the last call."""
    if (ranks := _ranks_of(trainer.strategy)) is None:
        return
    items = {
        key: item
        for key, item in results.items()
        if item.meta.on_epoch and not item.has_reset and item._computed is None and not item.meta.sync.rank_zero_only
    }
    states = [getattr(item, name) for item in items.values() if item.is_tensor for name in item._defaults]
    numbers = iter([state.item() for state in results._graph_control.read(states)])
    own = {
        key: _Total(meta, *[next(numbers) if is_tensor and name in items[key]._defaults else None for name in _STATES])
        for key, (meta, is_tensor) in _metas(results, list(items)).items()
    }
    totals = defaultdict(list)
    for key, total in (entry for its in ranks.gather(own, "gather of logged values") for entry in its.items()):
        totals[key].append(total)
    _add_missing(results, trainer, [{key: (its[0].meta, its[0].value is not None) for key, its in totals.items()}])

    for key, its in totals.items():  # in one order, since a torchmetric may sync
        item = results[key]
        item.has_reset = False
        if not item.is_tensor:
            item.compute()
            continue
        device = "cpu" if results._graph_control.runs_lazily else item.value.device
        value = _reduce_totals(its[:1] if _is_global(its, trainer) else its)
        item._computed = torch.tensor(value, dtype=item.value.dtype, device=device)


def _is_global(totals: list[_Total], trainer: "pl.Trainer") -> bool:
    """Whether each rank has logged a value of all, which must not be summed again."""
    meta = totals[0].meta
    if trainer.strategy._ranks.holds_all:  # type: ignore[union-attr]
        return True
    if not meta.fx.endswith(("_start", "_end")) or "_batch_" in meta.fx:
        return False
    # `sync_dist` says that the value is one rank's, wherever an epoch's hook can have such a value
    is_share = meta.sync.should and (trainer.training or trainer.strategy._pad_eval is True)
    return not is_share and len({total.value for total in totals}) == 1


def _reduce_totals(totals: list[Any]) -> float:
    reduction, values = totals[0].meta.reduce_fx.__name__, [total.value for total in totals]
    if reduction != "mean":
        return _REDUCTIONS[reduction](values)
    return sum(values) / rows if (rows := sum(total.rows for total in totals)) else math.nan


def _metas(results: Any, keys: list[str]) -> dict[str, tuple[Any, bool]]:
    """What another rank needs to hold the same items."""
    items = {key: results[key] for key in keys}
    return {
        key: (replace(item.meta, _sync=replace(item.meta.sync, fn=None)), item.is_tensor) for key, item in items.items()
    }


def _add_missing(results: Any, trainer: "pl.Trainer", ranks: list[dict[str, tuple[Any, bool]]]) -> None:
    for key, (meta, is_tensor) in (entry for metas in ranks for entry in metas.items()):
        if key not in results:
            results._add(key, meta, is_tensor, trainer)
