"""Moves a batch to an XLA device in one transfer, and leaves it what it is."""

from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import MappingProxyType
from typing import Any, Optional

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from lightning.fabric.utilities.apply_func import _TransferableDataType, move_data_to_device
from lightning.fabric.utilities.taking_apart import _PLAIN, _TakenApart


class _Item(ABC):
    """Anything but the collections that ``apply_to_collection`` is sure to rebuild as they were."""

    @classmethod
    @abstractmethod
    def __subclasshook__(cls, other: type) -> bool:
        is_named_tuple = issubclass(other, tuple) and hasattr(other, "_fields") and not hasattr(other, "to")
        return not is_named_tuple and other not in (list, tuple, dict, OrderedDict, defaultdict, MappingProxyType)


class _Parcel:
    """A batch that waits for its tensors to be sent. It has no ``__dict__``, so torch_xla doesn't look inside."""

    __slots__ = ("_batch", "_objects", "_parts", "tensors")

    def __init__(self, batch: Any, is_part: Optional[Callable[[Any], bool]]) -> None:
        self._batch = batch
        self._objects: dict[int, _TakenApart] = {}
        self._parts: dict[int, Any] = {}
        if is_part is not None:
            apply_to_collection(batch, _Item, self._find_parts, is_part)
        self.tensors = [part for part in self._parts.values() if type(part) is Tensor and part.is_cpu]

    def _find_parts(self, item: Any, is_part: Callable[[Any], bool]) -> Any:
        if is_part(item):
            self._parts[id(item)] = item
        elif type(item) not in _PLAIN and id(item) not in self._objects:
            # A module's `to` would change the dataset's own
            whole = _TakenApart(item, lambda inner: is_part(inner) and not isinstance(inner, torch.nn.Module))
            self._objects[id(item)] = whole
            self._parts.update((id(part), part) for part in whole.parts)
        return item

    def open(self, tensors: list[Tensor], move: Callable[[Any], Any]) -> Any:
        """The batch with ``tensors`` in place of its own, and its other parts as ``move`` returns them."""
        sent = dict(zip(map(id, self.tensors), tensors))
        new = {key: sent[key] if key in sent else move(part) for key, part in self._parts.items()}
        if all(new[key] is part for key, part in self._parts.items()):
            return self._batch
        for key, whole in self._objects.items():
            new[key] = whole.rebuild([new[id(part)] for part in whole.parts])
        return apply_to_collection(self._batch, _Item, lambda item: new.get(id(item), item))


def _has_to(obj: Any) -> bool:
    return issubclass(type(obj), _TransferableDataType)


def _needs_its_to(obj: Any) -> bool:
    """The ``to`` of a tokenizer's output only moves each tensor, which can as well be done in the background."""
    return _has_to(obj) and getattr(type(obj).to, "__qualname__", "") not in ("BatchEncoding.to", "BatchFeature.to")


def _move_batch(batch: Any, device: torch.device) -> Any:
    import torch_xla.core.xla_model as xm

    parcel = _Parcel(batch, _has_to)
    tensors = xm.send_cpu_data_to_device(parcel.tensors, device) if parcel.tensors else []
    return parcel.open(tensors, lambda part: move_data_to_device(part, device))
