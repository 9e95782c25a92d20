import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Optional

import torch
from torch import Tensor
from typing_extensions import override

import lightning.pytorch as pl
from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.pytorch.trainer.connectors.logger_connector import result as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _METRICS, _VALUE
from lightning.pytorch.trainer.connectors.logger_connector.shared_values import _COMBINE
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning_tpu.graft import Amend, original


def _sync_function(results: Any, hook: str, on_step: bool, reduce: Callable) -> Optional[Callable]:
    """Only a step value of a training hook other than the step is synced at once, and only if the script asks."""
    return reduce if not results._shares_values or (results.training and on_step and hook != "training_step") else None


def _sharing_later(log: Callable) -> Callable:
    @functools.wraps(log)
    def wrapper(results: Any, fx: str, name: str, *args: Any, **kwargs: Any) -> None:
        if results._shares_values:
            kwargs["sync_dist_fn"] = _sync_function(results, fx, kwargs["on_step"], kwargs["sync_dist_fn"])
        try:
            return log(results, fx, name, *args, **kwargs)
        except MisconfigurationException:
            if not getattr(results.get(key := f"{fx}.{name}"), "_is_restored", False):
                raise
        # The run that has saved the item had other arguments, such as `sync_dist` on another number of devices
        earlier = results.pop(key)
        log(results, fx, name, *args, **kwargs)
        return results[key]._add_totals(earlier)

    return wrapper


def _awaits_sharing(item: Any, is_training: bool) -> bool:
    sync, value = item.meta.sync, item._forward_cache
    if not item.meta.on_step or not isinstance(value, Tensor):
        return False
    is_synced = item.is_tensor and sync.should and sync.fn is not None
    return not is_training or not (is_synced or sync.rank_zero_only or value.ndim)


class _ResultMetric(upstream._ResultMetric, metaclass=Amend):
    # The arguments with which `self.log` has last accepted this item
    _checked_call: Optional[dict[str, Any]] = None
    _is_restored = False  # from a checkpoint

    def _add_totals(self, other: "_ResultMetric") -> None:
        if (
            self.is_tensor
            and other.is_tensor
            and self.meta.reduce_fx is other.meta.reduce_fx
            and self.meta.on_epoch
            and other.meta.on_epoch
        ):
            for name in self._defaults:
                setattr(self, name, _COMBINE[self.meta.reduce_fx.__name__](getattr(self, name), getattr(other, name)))

    @override
    def to(self, *args: Any, **kwargs: Any) -> "_ResultMetric":
        # Every `self.log` comes here, and walking the attributes takes longer than all else that it does
        if self.is_tensor and args == (self.value.device,) and not kwargs:
            return self

        return original(_ResultMetric.to)(self, *args, **kwargs)


class _ResultCollection(upstream._ResultCollection, metaclass=Amend):
    _graph_control = _GraphControl()
    # Whether values wait on their rank to be shared, with or without `sync_dist`
    _shares_values = False
    # The keys whose step value is still this rank's own, with the batch in which each was last logged
    _unshared: dict[str, int] = {}
    _batches = 0
    # By point of a step, the keys that all ranks have agreed to reduce there
    _layouts: dict[Optional[str], list[str]] = {}
    _is_past_first_step = False

    log = _sharing_later(upstream._ResultCollection.log)

    @torch.compiler.disable
    def update_metrics(self, key: str, value: _VALUE, batch_size: int) -> None:
        with self._graph_control.deferring_collectives():  # on a lazy device, `sync_dist` joins the step's graph
            original(_ResultCollection.update_metrics)(self, key, value, batch_size)
        if self._shares_values and _awaits_sharing(self[key], self.training):
            self._unshared[key] = self._batches

    def _take_unshared(self) -> list[str]:
        keys, self._unshared = list(self._unshared), {}
        return keys

    def _add(self, key: str, meta: Any, is_tensor: bool, trainer: "pl.Trainer") -> None:
        """For what other ranks or an earlier process have logged. It starts from a value that changes no reduction."""
        meta.sync = replace(meta.sync, fn=_sync_function(self, meta.fx, meta.on_step, trainer.strategy.reduce))
        item = self[key] = _ResultMetric(meta, is_tensor).to(trainer.lightning_module.device)
        item._update_count = 1
        if not is_tensor:
            item.value = trainer.lightning_module.get_submodule(meta.metric_attribute)

    def metrics(self, on_step: bool) -> _METRICS:
        with self._graph_control.deferring_collectives():
            values = [(item, self._value_of(item, on_step)) for _, item in self.valid_items()]
        self._graph_control.start_collectives()  # from here on, one rank may read the values alone
        if not on_step:
            values = self._read_epoch_values(values)

        found = _METRICS(callback={}, log={}, pbar={})
        for item, value in values:
            if isinstance(value, Tensor):
                name, forked_name = self._forked_name(item, on_step)
                if item.meta.logger:
                    found["log"][forked_name] = value
                if self.training or not on_step:
                    found["callback"].update({name: value, forked_name: value})
                if item.meta.prog_bar:  # a read waits for the TPU, so that is left until the value is shown
                    is_on_tpu = on_step and value.device.type in ("xla", "tpu")
                    shown: Any = value if is_on_tpu else upstream.convert_tensors_to_scalars(value)
                    found["pbar"][forked_name] = shown
        return found

    def _value_of(self, item: _ResultMetric, on_step: bool) -> Optional[Tensor]:
        """Until an epoch's value is shared, it is this rank's own, and is not kept."""
        latest: Any = item._forward_cache
        if on_step and item.meta.on_step and self._graph_control.is_lazy(latest) and not latest.requires_grad:
            return latest  # detaching a lazy tensor takes as long as tracing an operation
        if on_step or not (self._shares_values and item.is_tensor and item.meta.on_epoch) or item._computed is not None:
            return self._get_cache(item, on_step)
        return item.value / item.cumulated_batch_size if item.meta.is_mean_reduction else item.value

    def _read_epoch_values(self, values: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """Monitors compare and print these, which on a lazy device would take a graph for each operation."""
        lazy = {id(value): item for item, value in values if self._graph_control.is_lazy(value)}
        tensors = [value for item, value in values if id(value) in lazy and not item.meta.enable_graph]
        on_host = dict(zip(map(id, tensors), self._graph_control.read(tensors)))
        for key, value in on_host.items():
            if lazy[key]._computed is not None:
                lazy[key]._computed = value
        return [(item, on_host.get(id(value), value)) for item, value in values]
