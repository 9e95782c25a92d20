"""Spares a call of ``self.log`` the checks that it has passed before, which take longer than tracing its work."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import lightning.pytorch as pl


def _skips_repeated_checks(log: Callable) -> Callable:
    @torch.compiler.disable  # traced, the checks fail with torch 2.13, and each name would be compiled
    @functools.wraps(log)
    def wrapper(module: "pl.LightningModule", name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        trainer: Any = module._trainer
        is_plain = type(value) is Tensor and value.device.type in ("xla", "tpu") and value.ndim == 0 and not args
        if not is_plain or trainer is None or module._fabric is not None or (results := trainer._results) is None:
            return log(module, name, value, *args, **kwargs)

        hook, loader, connector = module._current_fx_name, results.dataloader_idx, trainer._logger_connector
        key = f"{hook}.{name}" + (f".{loader}" if loader is not None and kwargs.get("add_dataloader_idx", True) else "")
        batch_size = kwargs.get("batch_size")
        call = {**kwargs, "loader": loader, "batch_size": batch_size is None}
        # In a loop's first batch, and between batches, a call may also reset the values of the last epoch
        item = results.get(key) if connector._first_loop_iter is False else None
        if item is not None and item._checked_call == call:
            item.to(value.device)
            batch_size = results._extract_batch_size(item, batch_size, item.meta)
            results.update_metrics(key, value.detach() if value.requires_grad else value, batch_size)  # which copies
            connector._current_fx = hook
            return None
        log(module, name, value, **kwargs)
        if key in results:
            results[key]._checked_call = call
        return None

    return wrapper
