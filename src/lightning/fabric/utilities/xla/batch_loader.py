"""The device loader for batches of any type, and for loaders that keep count of what they have yielded."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.rank_context import _context
from lightning.fabric.utilities.sharing.loader import _SharedLoader
from lightning.fabric.utilities.types import _Stateful
from lightning.fabric.utilities.xla.batches import _needs_its_to, _Parcel
from lightning.fabric.utilities.xla.loader import _device_loader, _device_loader_class
from lightning.fabric.utilities.xla.open_graph import _continues_graph


def _batch_loader(
    loader: Any,
    device: torch.device,
    moves_tensors: bool = True,
    moves_objects: bool = True,
    share: Callable[[Any], Any] = lambda loader: loader,
) -> Any:
    """Wraps ``loader`` in a subclass of ``MpDeviceLoader``.

    Args:
        loader: Any iterable. An ``MpDeviceLoader`` of the user's keeps its options, and moves everything.
        device: Where the batches go.
        moves_tensors: Whether to move anything.
        moves_objects: Whether to call ``to`` on the objects that have it, which nothing later will do.
        share: Gives this rank's part of the loader that is wrapped.

    """
    base = _device_loader(loader, device)
    is_ours = type(base) in (_device_loader_class(), _batch_loader_class())
    if not is_ours or base._parallel_loader_kwargs.get("input_sharding"):
        return base
    part = share(base._loader)
    if type(base) is _batch_loader_class() and part is base._loader:
        return base
    result = _batch_loader_class()(part, base._device, **base._parallel_loader_kwargs)
    if base._loader is loader or type(base) is _batch_loader_class():
        result._moves_tensors, result._moves_objects = moves_tensors, moves_objects
    return result


@functools.cache
def _batch_loader_class() -> type:
    import torch_xla
    import torch_xla.core.xla_model as xm

    class _BatchLoader(_device_loader_class()):  # type: ignore[misc]
        _moves_tensors = _moves_objects = True

        def __init__(self, loader: Any, device: torch.device, **kwargs: Any) -> None:
            # Fabric's wrapper shows what it finds here
            vars(self).update(item for item in getattr(loader, "__dict__", {}).items() if item[0][0] != "_")
            if isinstance(loader, _Stateful):
                self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict
            super().__init__(loader, device, **kwargs)

        def __iter__(self) -> Iterator:
            self._wait_for_last_pass()
            if isinstance(self._loader, _SharedLoader):
                # This reads nothing yet, but may draw a seed as one device does
                return self._arrive(iter(self._loader))
            return self._arrive(self._loader)

        def _arrive(self, batches: Iterable) -> Iterator:
            """A pass can start with a collective, which only the rank's own thread can run."""
            parcels = self._parcels(batches)
            parcels = itertools.chain(list(itertools.islice(parcels, 1)), parcels)
            talks = isinstance(self._loader, _SharedLoader) and self._loader._talks
            arrivals = self._on_demand if talks or _keeps_its_place(self._loader) else self._in_background
            for tensors, parcel in arrivals(parcels):
                yield parcel.open(tensors, self._move)

        def _parcels(self, batches: Iterable) -> Iterator:
            for batch in batches:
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
    loader = loader._loader if isinstance(loader, _SharedLoader) else loader
    holders = [loader, getattr(loader, "sampler", None), getattr(loader, "batch_sampler", None)]
    if not getattr(loader, "num_workers", 0):
        holders.append(getattr(loader, "dataset", None))
    return any(isinstance(holder, _Stateful) for holder in holders)
