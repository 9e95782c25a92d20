"""The rows that a logger gets for each evaluation step. They wait for the end, when all ranks' can be put in order."""

import itertools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

import lightning.pytorch as pl
from lightning.fabric.utilities.ranks import _Ranks
from lightning.pytorch.loops.evaluation.collected import _STEPS_ON_DEVICE
from lightning.pytorch.trainer.connectors.logger_connector.shared_values import _REDUCTIONS


class _StepRows:
    def __init__(self, loop: "pl.loops._EvaluationLoop", ranks: _Ranks) -> None:
        self._loop, self._ranks = loop, ranks
        self._first_steps = dict(loop._seen_batches_per_dataloader)
        self._is_written = bool(loop.trainer.loggers) and not loop.trainer.sanity_checking
        self._entries: list[tuple[int, int, str, str]] = []  # a loader, a batch, a name and a reduction
        self._values: list[Any] = []
        self._unread: list[Tensor] = []
        self._steps = 0

    def note_step(self, loader: int, batch: int) -> None:
        results = self._loop._results
        for key in results._take_unshared():
            item = results[key]
            is_counted = item.meta.logger and not (item.meta.sync.rank_zero_only and self._ranks.rank)
            if self._is_written and is_counted and isinstance(item._forward_cache, Tensor):
                name = results._forked_name(item, on_step=True)[1]
                self._entries.append((loader, batch, name, item.meta.reduce_fx.__name__))
                self._unread.append(item._forward_cache.detach())
        self._steps += 1
        if not self._steps % _STEPS_ON_DEVICE:
            self._read()

    def _read(self) -> None:
        self._values += [value.tolist() for value in self._loop.trainer.strategy._graph_control.read(self._unread)]
        self._unread = []

    def write(self, counts: dict[int, int]) -> None:
        """A collective. ``counts`` has the number of steps of each loader."""
        trainer = self._loop.trainer
        if trainer.sanity_checking:
            return
        for loader, count in counts.items():
            self._loop._seen_batches_per_dataloader[loader] = self._first_steps.get(loader, 0) + count
        if not self._is_written:
            return
        self._read()
        own = list(zip(self._entries, self._values))
        steps: dict[tuple, dict] = defaultdict(lambda: defaultdict(list))
        for (loader, batch, *key), value in itertools.chain(*self._ranks.gather(own, "gather of logged steps")):
            steps[loader, batch][tuple(key)].append(value)
        for loader, count in sorted(counts.items()) if steps else ():
            row: dict[str, Tensor] = {}  # a value that a step doesn't log is written again, as on one device
            for batch in range(count):
                for (name, reduction), values in steps.get((loader, batch), {}).items():
                    row[name] = torch.tensor(
                        _REDUCTIONS[reduction](values) if len(values) > 1 else values[0], device="cpu"
                    )
                trainer._logger_connector.log_metrics(dict(row), step=self._first_steps.get(loader, 0) + batch)
