"""Turns state into what ``torch.load(weights_only=True)`` accepts, and back.

Whatever is no number, string or ``None`` becomes a tuple that begins with the name of its kind.

"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor

from lightning.fabric.utilities.describing import _checksum_of
from lightning.fabric.utilities.generator_states import _generator_state, _is_generator, _set_generator_state

_SCALARS = (type(None), bool, int, float, str)
_SEQUENCES = {cls.__name__: cls for cls in (list, tuple, set)}
_MAPPINGS = {cls.__name__: cls for cls in (dict, OrderedDict, Counter)}
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float)}


def _to_plain(value: Any) -> Any:
    """A copy on the host. Raises ``TypeError`` for anything but numbers, tensors, arrays and containers of them."""
    cls = type(value)
    if cls in _SCALARS:
        return value
    if isinstance(value, Tensor):
        return ("tensor", value.detach().clone()) if value.is_cpu else ("device tensor", value.detach().cpu())
    if isinstance(value, (np.ndarray, np.generic)):
        wide = np.array(value, np.int64 if value.dtype.kind == "u" else None)  # `pickle` can't load torch's unsigned
        return "array" if isinstance(value, np.ndarray) else "numpy number", torch.from_numpy(wide), value.dtype.str
    if cls in _SEQUENCES.values():
        return cls.__name__, [item if type(item) in _SCALARS else _to_plain(item) for item in value]
    if cls is deque:
        return "deque", _to_plain(list(value)), value.maxlen
    if cls in _MAPPINGS.values():
        return cls.__name__, _to_plain(list(value.items()))
    if cls is defaultdict and value.default_factory in _FACTORIES.values():
        return "defaultdict", _to_plain(list(value.items())), value.default_factory.__name__
    raise TypeError(f"A {cls.__name__} is no plain data.")


def _from_plain(plain: Any, send: Callable[[Tensor], Tensor] = Tensor.clone) -> Any:
    """``send`` takes a tensor to the device, if it has come from one."""
    if type(plain) in _SCALARS:
        return plain
    kind, content, *more = plain
    if isinstance(content, Tensor):
        if kind in ("array", "numpy number"):
            return content.numpy().astype(*more)[... if kind == "array" else ()]
        return send(content) if kind == "device tensor" else content.clone()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_from_plain(item, send) for item in content)
    items = _from_plain(content, send)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(items))
    return deque(items, *more) if kind == "deque" else defaultdict(_FACTORIES[more[0]], items)


class _Changes:
    """Reads an object's generators, and those of its attributes that have changed since this was made.

    The others are left as the script makes them, so that it can resume with other settings.

    Args:
        obj: Whose attributes to watch.
        names: Which of them, or ``None`` for all.
        scalars_only: Whether to leave out containers, such as a dataset's cache.

    """

    def __init__(self, obj: Any, names: Optional[Container[str]] = None, scalars_only: bool = False) -> None:
        self._obj, self._names, self._scalars_only = obj, names, scalars_only
        self._before = {name: (value, _stamp(value)) for name, value in self._attributes().items()}

    def _attributes(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in getattr(self._obj, "__dict__", {}).items()
            if _is_generator(type(value))
            or ((self._names is None or name in self._names) and (not self._scalars_only or _is_scalar(value)))
        }

    def read(self) -> dict[str, Any]:
        found = {}
        for name, value in self._attributes().items():
            if _is_generator(type(value)):
                found[name] = ("generator", _to_plain(_generator_state(value)))
            elif self._has_changed(name, value):
                with suppress(TypeError):
                    found[name] = ("value", _to_plain(value))
        return found

    def _has_changed(self, name: str, value: Any) -> bool:
        if name not in self._before:
            return True
        old, stamp = self._before[name]
        return stamp != _stamp(value) or (value is not old and type(value) not in _SCALARS)

    def write(self, saved: dict[str, Any], send: Callable[[Tensor], Tensor] = Tensor.clone) -> None:
        for name, (kind, plain) in saved.items():
            if kind == "value" and self._scalars_only and isinstance(old := vars(self._obj).get(name), Tensor):
                old.copy_(torch.as_tensor(_from_plain(plain)))  # which a dataset shares with its workers
            elif kind == "value":
                vars(self._obj)[name] = _from_plain(plain, send)
            elif _is_generator(type(generator := vars(self._obj).get(name))):
                _set_generator_state(generator, _from_plain(plain))


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or (isinstance(value, Tensor) and not value.ndim and value.is_cpu)


def _stamp(value: Any) -> Any:
    if isinstance(value, Tensor) and not value.is_inference():
        return value._version
    return repr(value) if type(value) in _SCALARS else _checksum_of(value) if isinstance(value, Container) else None
