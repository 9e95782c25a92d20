"""Lets the values of one ``log_dict`` share a collective.

Separate calls of ``self.log`` can't, since one rank may read a value between them.

"""

import functools
from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl


def _syncs_at_the_end(log_dict: Callable) -> Callable:
    @functools.wraps(log_dict)
    def wrapper(module: "pl.LightningModule", *args: Any, **kwargs: Any) -> None:
        trainer: Any = module._trainer
        results = None
        # A `log` of the user's own may read what it has just logged
        if trainer is not None and module._fabric is None and type(module).log is pl.LightningModule.log:
            packs = trainer.strategy._graph_control.runs_lazily is True and trainer.world_size > 1
            results = trainer._results if packs else None
        if results is None or results._unsynced is not None:
            return log_dict(module, *args, **kwargs)
        results._unsynced = {}
        try:
            return log_dict(module, *args, **kwargs)
        finally:
            _sync_step_values(vars(results).pop("_unsynced"), trainer.strategy)

    return wrapper


def _sync_step_values(unsynced: dict[str, Any], strategy: "pl.strategies.Strategy") -> None:
    if not unsynced:
        return
    items = [unsynced[key] for key in sorted(unsynced)]
    # They were all logged with the same reduction and group
    values = strategy._graph_control.reduce_together([item._forward_cache for item in items], items[0].meta.sync)
    for item, value in zip(items, values):
        item._forward_cache = value
        if not item.meta.on_epoch:
            item.value = value
