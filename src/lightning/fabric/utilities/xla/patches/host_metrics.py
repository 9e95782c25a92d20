"""Runs a torchmetric's ``compute`` on the host.

It sorts, filters and branches on its data. On the device, each such step is a read, and each new length a compilation.

"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Optional

import torch
from lightning_utilities.core.imports import RequirementCache
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.graph_control import _XLAGraphControl

# What no `compute` reads, and the buffers, which are a table of their own
_SKIPPED = frozenset(("_buffers", "_defaults", "_forward_cache"))


class _Computing(threading.local):
    # While a metric computes on the host, the device that its result goes to
    device: Any = None
    # The result, once it is on that device
    result: Any = None


_computing = _Computing()


def _compute_metrics_on_host() -> None:
    """A metric has wrapped its ``compute`` when it was made, so this changes what the wrapper calls."""
    if not RequirementCache("torchmetrics"):
        return
    from torchmetrics import metric as module

    cls: Any = module.Metric
    sync_context, squeeze, apply = cls.sync_context, module._squeeze_if_scalar, module.apply_to_collection

    @functools.wraps(sync_context)
    @contextmanager
    def sync_context_on_host(metric: Any, *args: Any, **kwargs: Any) -> Iterator[None]:
        contexts = [sync_context(metric, *args, **kwargs)]
        if kwargs.get("should_unsync"):  # `forward` passes `False`, and its value stays in the step's graph
            # A sync function of the user's gets the states where they are
            contexts.insert(0 if kwargs.get("dist_sync_fn") is None else 1, _on_host(metric))
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            yield

    @functools.wraps(squeeze)
    def squeeze_and_send(value: Any) -> Any:
        if _computing.device is None:
            return squeeze(value)
        _computing.result = _send(squeeze(value), _computing.device)
        return _computing.result

    @functools.wraps(apply)
    def apply_unless_sent(data: Any, *args: Any, **kwargs: Any) -> Any:
        """The wrapper clones the result, which on the device would be compiled. What was sent is a copy already."""
        return data if data is _computing.result else apply(data, *args, **kwargs)

    cls.sync_context = sync_context_on_host
    vars(module).update(_squeeze_if_scalar=squeeze_and_send, apply_to_collection=apply_unless_sent)


@contextmanager
def _on_host(metric: Any) -> Iterator[None]:
    """Within the block, the metric holds copies on the CPU of its XLA tensors. One with weights stays as it is."""
    tables = [table for layer in metric.modules() for table in (vars(layer), layer._buffers)]
    held = [
        {name: value for name, value in table.items() if name not in _SKIPPED and any(map(_is_xla, _tensors(value)))}
        for table in tables
    ]
    tensors = list({id(tensor): tensor for tensor in _tensors(held) if tensor.is_xla}.values())
    device = tensors[0].device if tensors else metric.device
    # A rank that has had no data holds no tensor, and gets those of the others in the sync
    is_on_xla = device.type == "xla" and (tensors or not _tensors([getattr(metric, name) for name in metric._defaults]))
    if not is_on_xla or any(tensor.requires_grad for tensor in tensors) or any(map(_is_xla, metric.parameters())):
        with _overriding(_computing, device=None):
            yield
        return

    with torch.inference_mode(False):  # so that the copies have versions
        copies = dict(zip(map(id, tensors), _XLAGraphControl().read(tensors)))
    with ExitStack() as stack:
        stack.enter_context(_overriding(_computing, device=device, result=None))
        for table, originals in zip(tables, held):
            stack.enter_context(_replacing(table, originals, copies))
        yield


@contextmanager
def _replacing(table: dict[str, Any], originals: dict[str, Any], copies: dict[int, Tensor]) -> Iterator[None]:
    """Afterwards, what the block has left alone is the same object as before, and what it has set is on the device."""
    table.update(tree_map_only(Tensor, lambda tensor: copies.get(id(tensor), tensor), originals))
    before = {name: (value, _stamp(value)) for name, value in table.items() if name not in _SKIPPED}
    if getattr(device := table.get("_device"), "type", None) == "xla":
        table["_device"] = torch.device("cpu")
    try:
        yield
    finally:
        if device is not None:
            table["_device"] = device
        for name, value in table.items():
            old, stamp = before.get(name, (None, []))
            if name in originals and value is old and _stamp(value) == stamp:
                table[name] = originals[name]
            elif name in originals or (name not in _SKIPPED and value is not old and not stamp):
                table[name] = _send(value, _computing.device)


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _is_xla(tensor: Tensor) -> bool:
    return tensor.is_xla


def _stamp(value: Any) -> list[tuple[int, Optional[int]]]:
    return [(id(tensor), None if tensor.is_inference() else tensor._version) for tensor in _tensors(value)]


def _send(value: Any, device: torch.device) -> Any:
    if not (tensors := [tensor for tensor in _tensors(value) if tensor.is_cpu]):
        return value
    sent = dict(zip(map(id, tensors), _XLAGraphControl().send([tensor.detach() for tensor in tensors], device)))
    return tree_map_only(Tensor, lambda tensor: sent.get(id(tensor), tensor), value)
