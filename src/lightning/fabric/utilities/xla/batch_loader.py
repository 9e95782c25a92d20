"""The device loader for batches of any type, and for loaders that keep count of what they have yielded."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Optional

import torch
from torch.utils.data import IterDataPipe

from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.types import _Stateful
from lightning.fabric.utilities.xla.batches import _needs_its_to, _Parcel
from lightning.fabric.utilities.xla.loader import _device_loader, _device_loader_class
from lightning.fabric.utilities.xla.open_graph import _continues_graph


def _batch_loader(loader: Any, device: torch.device, moves_tensors: bool = True, moves_objects: bool = True) -> Any:
    """Wraps ``loader`` in a subclass of ``MpDeviceLoader``.

    Args:
        loader: Any iterable. An ``MpDeviceLoader`` of the user's keeps its options, and moves everything.
        device: Where the batches go.
        moves_tensors: Whether to move anything.
        moves_objects: Whether to call ``to`` on the objects that have it, which nothing later will do.

    """
    base = _device_loader(loader, device)
    if type(base) is not _device_loader_class() or base._parallel_loader_kwargs.get("input_sharding"):
        return base
    result = _batch_loader_class()(base._loader, base._device, **base._parallel_loader_kwargs)
    if base._loader is loader:
        result._moves_tensors, result._moves_objects = moves_tensors, moves_objects
    return result


@functools.cache
def _batch_loader_class() -> type:
    import torch_xla
    import torch_xla.core.xla_model as xm

    class _BatchLoader(_device_loader_class()):  # type: ignore[misc]
        _moves_tensors = _moves_objects = True
        # Is shown the first batch that the loader ever reads, before it is moved
        _on_first_batch: Optional[Callable[[Any], None]] = None

        def __init__(self, loader: Any, device: torch.device, **kwargs: Any) -> None:
            # Fabric's wrapper shows what it finds here
            vars(self).update(item for item in getattr(loader, "__dict__", {}).items() if item[0][0] != "_")
            if isinstance(loader, _Stateful):
                self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict
            super().__init__(loader, device, **kwargs)

        def __iter__(self) -> Iterator:
            # A DataLoader on a pipe starts each pass with a collective, which only the rank's own thread can run
            is_pipe = isinstance(getattr(self._loader, "dataset", None), IterDataPipe)
            arrivals = self._on_demand if is_pipe or _keeps_its_place(self._loader) else self._in_background
            for tensors, parcel in arrivals(self._parcels()):
                yield parcel.open(tensors, self._move)

        def _parcels(self) -> Iterator:
            for batch in self._loader:
                if self._on_first_batch is not None:
                    self._on_first_batch(batch)
                    self._on_first_batch = None
                parcel = _Parcel(batch, _needs_its_to if self._moves_tensors else None)
                yield parcel.tensors, parcel

        def _move(self, part: Any) -> Any:
            return move_data_to_device(part, self._device) if self._moves_objects else part

        def _on_demand(self, parcels: Iterator) -> Iterator:
            """Reads a batch while the device runs the step before it, and no sooner."""
            _continues_graph()  # not into another pass
            torch_xla.sync()
            for tensors, parcel in parcels:
                _context.on_batch("Fetched a batch")
                yield xm.send_cpu_data_to_device(tensors, self._device), parcel
                if not _continues_graph():
                    torch_xla.sync()

        def _arrivals(self, pipeline: Any) -> Iterator:
            _continues_graph()
            for arrival in super()._arrivals(pipeline):  # which ends the graph before each
                yield arrival
                while _continues_graph() and (arrival := pipeline.next_item(self._device)) is not None:
                    yield arrival

    return _BatchLoader


def _keeps_its_place(loader: Any) -> bool:
    """Whether reading ahead would make some ``state_dict`` count batches that no step has seen."""
    holders = [loader, getattr(loader, "sampler", None), getattr(loader, "batch_sampler", None)]
    if not getattr(loader, "num_workers", 0):
        holders.append(getattr(loader, "dataset", None))
    return any(isinstance(holder, _Stateful) for holder in holders)
