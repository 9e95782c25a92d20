"""Finds torchmetrics, and reads, merges and sets what they have accumulated."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn import Module

_COUNT = "_update_count"
_LONGEST = 1000  # a longer container holds data


def _metrics_in(owners: Mapping[str, Any]) -> dict[str, Any]:
    """Among the owners' attributes and submodules, each under the first path that leads to it."""
    if (library := sys.modules.get("torchmetrics")) is None:
        return {}
    seen: set[int] = set()

    def walk(path: str, obj: Any, is_owner: bool = False) -> Iterator[tuple[str, Any]]:
        cls = type(obj)
        is_holder = is_owner or issubclass(cls, Module)
        if not (is_holder or (cls in (dict, list, tuple) and 0 < len(obj) <= _LONGEST)) or id(obj) in seen:
            return
        seen.add(id(obj))
        if issubclass(cls, library.Metric):
            yield path, obj
        elif issubclass(cls, library.MetricCollection):
            obj.values(copy_state=False)  # gives each member the state that it shares with another
        attributes = getattr(obj, "__dict__", {})
        parts = {**attributes, **attributes.get("_modules", {})} if is_holder else obj
        for name, part in parts.items() if type(parts) is dict else enumerate(parts):
            if name != "_modules":
                yield from walk(f"{path}.{name}", part)

    return dict(found for path, owner in owners.items() for found in walk(path, owner, is_owner=True))


def _fed_states(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Of those that hold anything. The members of a collection may share one state, whose updates only one counts."""
    states = {path: {name: getattr(metric, name) for name in metric._defaults} for path, metric in metrics.items()}
    fed = {id(part) for path, state in states.items() if metrics[path]._update_count for part in state.values()}
    return {
        path: {
            **{name: list(part) if isinstance(part, list) else part for name, part in state.items()},
            _COUNT: max(1, metrics[path]._update_count),
        }
        for path, state in states.items()
        if not fed.isdisjoint(map(id, state.values()))
    }


def _merged_state(metric: Any, states: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What a sync makes of several ranks' states."""
    from torchmetrics.utilities.data import dim_zero_cat

    if len(states) == 1:
        return states[0]
    merged: dict[str, Any] = {_COUNT: sum(state[_COUNT] for state in states)}
    for name, reduction in metric._reductions.items():
        parts = [state[name] for state in states]
        if isinstance(metric._defaults[name], list):
            merged[name] = [item for part in parts for item in (part if isinstance(part, list) else [part])]
        elif reduction is dim_zero_cat:
            merged[name] = dim_zero_cat(parts)
        else:
            whole = torch.stack(parts) if len({part.shape for part in parts}) == 1 else parts
            merged[name] = whole if reduction is None else reduction(whole)
    return merged


def _set_state(metric: Any, state: dict[str, Any]) -> None:
    vars(metric).update(state, _computed=None)
