"""Gives each rank's torchmetrics the state of all ranks for a while, so that they need no sync."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_cat

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.ranks import _Ranks
from lightning.pytorch.loops.evaluation.growth import _Position
from lightning.pytorch.loops.evaluation.state import _Path


class _Share(NamedTuple):
    """One rank's part of a metric. A list is cut into what each step has added."""

    updates: int
    tensors: dict[str, Any]
    lists: dict[str, list[tuple[_Position, list]]]


class _Pool:
    """A metric that the script has told not to sync, or how to, is left to that."""

    def __init__(self, metrics: dict[_Path, Metric], strategy: Any, ranks: _Ranks) -> None:
        self._metrics = {path: metric for path, metric in metrics.items() if metric.sync_on_compute}
        self._strategy, self._ranks = strategy, ranks
        self._lists = [(metric, name) for metric in self._metrics.values() for name in _list_names(metric)]
        self._lengths: dict[tuple[int, str], list[tuple[_Position, int]]] = defaultdict(list)
        self.note_step((-1, 0, ranks.rank))

    def note_step(self, position: _Position) -> None:
        for metric, name in self._lists:
            self._lengths[id(metric), name].append((position, len(getattr(metric, name))))

    @contextmanager
    def pooled(self) -> Iterator[bool]:
        """A collective. Gives whether any metric holds a state. Afterwards, the states again add up to the whole."""
        ranks = self._ranks.gather(self._shares(), "gather of metrics") if self._metrics else []
        with ExitStack() as stack:
            for path, metric in self._metrics.items():
                stack.enter_context(_overriding(metric, sync_on_compute=False, _to_sync=False))
                if metric._defaults:
                    stack.enter_context(self._holding(metric, [shares[path] for shares in ranks if path in shares]))
            yield any(ranks)

    def _shares(self) -> dict[_Path, _Share]:
        # The metrics of a collection may share the state of one, which alone counts the updates
        fed = {id(state) for metric in self._metrics.values() if metric._update_count for state in _states(metric)}
        shares = {
            path: _Share(
                max(1, metric._update_count),
                {name: getattr(metric, name) for name in metric._defaults if name not in _list_names(metric)},
                {name: self._pieces(metric, name) for name in _list_names(metric)},
            )
            for path, metric in self._metrics.items()
            if not fed.isdisjoint(map(id, _states(metric)))
        }
        tensors = [leaf for leaf in tree_leaves(shares) if isinstance(leaf, Tensor) and not leaf.is_cpu]
        on_host = dict(zip(map(id, tensors), self._strategy._graph_control.read(tensors)))
        return tree_map_only(Tensor, lambda tensor: on_host.get(id(tensor), tensor), shares)

    def _pieces(self, metric: Metric, name: str) -> list[tuple[_Position, list]]:
        state, marks = getattr(metric, name), self._lengths[id(metric), name]
        state = state if isinstance(state, list) else [state]  # a `compute` may have concatenated it
        ends = [*itertools.accumulate((length for _, length in marks[:-1]), max), len(state)]
        return [(position, state[start:end]) for (position, _), start, end in zip(marks, [0, *ends], ends)]

    @contextmanager
    def _holding(self, metric: Any, shares: list[_Share]) -> Iterator[None]:
        own = {name: getattr(metric, name) for name in (*metric._defaults, "_update_count")}
        if shares:
            vars(metric).update(self._merged(metric, shares), _update_count=sum(share.updates for share in shares))
        metric._computed, pooled, updates = None, _states(metric), metric._update_count
        try:
            yield
        finally:
            metric._computed = None
            if metric._update_count == updates and all(new is old for new, old in zip(_states(metric), pooled)):
                vars(metric).update(own)
            elif self._ranks.rank:
                metric.reset()

    def _merged(self, metric: Any, shares: list[_Share]) -> dict[str, Any]:
        states: dict[str, Any] = {}
        for name, reduction in metric._reductions.items():
            if name in shares[0].lists:
                pieces = sorted((piece for share in shares for piece in share.lists[name]), key=lambda piece: piece[0])
                items = [item for _, its in pieces for item in its]
                states[name] = [dim_zero_cat(items)] if items and reduction is dim_zero_cat else items
                continue
            parts = [share.tensors[name] for share in shares]
            whole = torch.stack(parts) if len({part.shape for part in parts}) == 1 else parts
            if reduction is dim_zero_cat:
                states[name] = dim_zero_cat(parts)
            else:
                states[name] = parts[0] if len(parts) == 1 else whole if reduction is None else reduction(whole)
        if metric.device.type == "cpu":
            return states
        moved = {
            name: state for name, state in states.items() if not (metric.compute_on_cpu and isinstance(state, list))
        }
        tensors = [leaf for leaf in tree_leaves(moved) if isinstance(leaf, Tensor)]
        sent = dict(zip(map(id, tensors), self._strategy._graph_control.send(tensors, metric.device)))
        return tree_map_only(Tensor, lambda tensor: sent.get(id(tensor), tensor), states)


def _list_names(metric: Metric) -> list[str]:
    return [name for name, default in metric._defaults.items() if isinstance(default, list)]


def _states(metric: Metric) -> list[Any]:
    return [getattr(metric, name) for name in metric._defaults]
