"""Lets one rank alone read the result of a collective that was left in the graph."""

import threading
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from lightning.fabric.utilities.xla.collectives import _graph, _start_collectives

_READS = frozenset([
    "item",
    "tolist",
    "cpu",
    "numpy",
    "equal",
    "allclose",
    "is_nonzero",
    "nonzero",
    "argwhere",
    "masked_select",
    "unique",
    "tensor",
    "__bool__",
    "__int__",
    "__float__",
    "__complex__",
    "__index__",
    "__contains__",
    "__repr__",
    "__format__",
    "__reduce_ex__",
    "__deepcopy__",
])
# These read if they also get a CPU tensor or device, and indexing does if it gets a mask
_TRANSFERS = frozenset(("to", "copy_", "type_as", "as_tensor", "__setitem__"))


class _Reads(threading.local):
    are_watched = False


_reads = _Reads()


class _StartBeforeReading(TorchFunctionMode):
    """A read runs only what its tensor needs, so that rank would run the collective again with the rest of its step.

    Starting the whole graph first runs each collective once, as the ranks that don't read do.

    """

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Optional[dict] = None) -> Any:
        kwargs = kwargs or {}
        if (
            not torch.compiler.is_compiling()
            and _graph.has_pending_collectives
            and _reads_device(getattr(func, "__name__", ""), (*args, *kwargs.values()))
        ):
            _start_collectives()
        return func(*args, **kwargs)


def _watch_reads() -> None:
    if not _reads.are_watched:
        _reads.are_watched = True
        _StartBeforeReading().__enter__()


def _stop_watching_reads() -> None:
    """For the end of a step, since watching makes every call of torch a little slower."""
    if _reads.are_watched and isinstance(mode := _get_current_function_mode(), _StartBeforeReading):
        _start_collectives()
        mode.__exit__(None, None, None)
        _reads.are_watched = False


def _reads_device(name: str, arguments: tuple) -> bool:
    if name not in _READS and name not in _TRANSFERS and name != "__getitem__":
        return False
    values = [value for item in arguments for value in (item if isinstance(item, (list, tuple)) else [item])]
    on_device = [value for value in values if isinstance(value, Tensor) and value.is_xla]
    if name == "__getitem__":
        return any(value is not values[0] and value.dtype == torch.bool for value in on_device)
    if name == "to":
        values = values[1:]
    elif name in ("copy_", "__setitem__"):
        values = values[:1]
    return bool(on_device) and (name in _READS or any(map(_is_cpu, values)))


def _is_cpu(value: Any) -> bool:
    device = value.device if isinstance(value, Tensor) else value
    return isinstance(device, (str, torch.device)) and str(device).startswith("cpu")
