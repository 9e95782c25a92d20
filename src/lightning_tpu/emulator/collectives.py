"""Stand-ins for torch_xla's native collectives, with the same arguments and results."""

from collections.abc import Callable
from typing import Any

import torch
import torch_xla
import torch_xla.runtime as xr
from torch import Tensor

from lightning_tpu.edits.fabric.utilities.xla.rank_as_data import _as_data
from lightning_tpu.emulator import EmulatorError, primitives

Groups = list[list[int]]

_UNSUPPORTED = ("all_to_all", "collective_permute", "send", "recv")
_pinning: dict[torch.device, bool] = {}  # of the all-reduces in each device's current graph


def install() -> None:
    native = torch_xla._XLAC
    native._xla_step_marker = _ending_graph(native._xla_step_marker)
    native._xla_sync_live_tensors = _ending_graph(native._xla_sync_live_tensors)
    native._xla_all_reduce = lambda operation, tensor, scale, groups, pin: _all_reduce(
        operation, _compilable([tensor], pin), scale, groups
    )[0].requires_grad_(tensor.requires_grad)
    native._xla_all_reduce_inplace = lambda operation, tensors, scale, groups, pin: _write(
        tensors, _all_reduce(operation, _compilable(tensors, pin), scale, groups)
    )
    functional = torch.ops._c10d_functional
    reduce_elsewhere = functional.all_reduce
    functional.all_reduce = _XlaOverload(reduce_elsewhere)  # type: ignore[attr-defined]

    native._xla_all_gather = lambda tensor, *args: _all_gather(tensor, *args).requires_grad_(tensor.requires_grad)
    native._xla_all_gather_out = lambda out, tensor, token, *args: _write([out], [_all_gather(tensor, *args)], token)
    native._xla_all_gather_coalesced = lambda tensors, token, *args: [*(_all_gather(t, *args) for t in tensors), token]
    native._xla_all_gather_coalesced_out = lambda outs, tensors, token, *args: _write(
        outs, [_all_gather(tensor, *args) for tensor in tensors], token
    )

    native._xla_reduce_scatter = lambda operation, tensor, token, *args: (
        *_reduce_scatter(operation, [tensor], *args),
        token,
    )
    native._xla_reduce_scatter_out = lambda operation, out, tensor, token, *args: _write(
        [out], _reduce_scatter(operation, [tensor], *args), token
    )
    native._xla_reduce_scatter_coalesced = lambda operation, tensors, token, *args: [
        *_reduce_scatter(operation, tensors, *args),
        token,
    ]
    native._xla_reduce_scatter_coalesced_out = lambda operation, outs, tensors, token, *args: _write(
        outs, _reduce_scatter(operation, tensors, *args), token
    )

    for name in _UNSUPPORTED:
        setattr(native, f"_xla_{name}", _refusal(name))


def _ending_graph(sync: Callable[..., None]) -> Callable[..., None]:
    def call(*args: Any, **kwargs: Any) -> None:
        device = torch.device(torch_xla._XLAC._xla_get_default_device())
        _pinning.pop(device, None)
        primitives.end_graph(device)
        sync(*args, **kwargs)

    return call


class _XlaOverload:
    """Stands in for the operator through which ``xm.all_reduce`` reduces a single tensor."""

    def __init__(self, operator: Any) -> None:
        self._operator = operator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._operator, name)

    def __call__(self, tensor: Tensor, operation: str, group: str) -> Tensor:
        if group and tensor.device.type != "xla":
            return self._operator(tensor, operation, group)
        return _all_reduce(operation, _compilable([tensor], True), 1.0, [])[0]


def _compilable(tensors: list[Tensor], pin: bool) -> list[Tensor]:
    """Refuses what would not compile for a TPU."""
    if any(tensor.is_complex() for tensor in tensors):
        raise EmulatorError("An all-reduce of complex numbers aborts the TPU compiler. Reduce their two parts instead.")
    if tensors and _pinning.setdefault(tensors[0].device, pin) != pin:
        raise EmulatorError(
            "This graph has a mix of layout constrained and unconstrained AllReduce instructions, which XLA refuses."
            " Pass the same `pin_layout` to all its collectives, or call `torch_xla.sync()` between them."
        )
    return tensors


def _all_reduce(operation: str, tensors: list[Tensor], scale: float, groups: Groups) -> list[Tensor]:
    if not tensors:
        return []
    results: list[Tensor] = []
    # Each group's result is one reduction over all ranks, of which the other groups' ranks must not be part
    if len(groups) > 1:
        for tensor in tensors:
            parts = _gather_group(tensor, groups, f"all_reduce({operation}, {groups})")
            results.append(_reduce_on_device(operation, parts))
    else:
        results = primitives.reduce(operation, tensors, f"all_reduce({operation})")
    return results if scale == 1 else [(result * scale).to(result.dtype) for result in results]


def _reduce_on_device(operation: str, parts: list[Tensor]) -> Tensor:
    name = {"sum": "add", "min": "minimum", "max": "maximum", "and": "bitwise_and", "or": "bitwise_or"}
    result, *others = parts
    for part in others:
        result = getattr(torch, name.get(operation, operation))(result, part)
    return result


def _all_gather(tensor: Tensor, dim: int, _count: int, groups: Groups, *_: Any) -> Tensor:
    return torch.cat(_gather_group(tensor, groups, "all_gather"), dim)


def _reduce_scatter(
    operation: str, tensors: list[Tensor], scale: float, dim: int, count: int, groups: Groups, *_: Any
) -> list[Tensor]:
    position = _own_group(groups).index(xr.global_ordinal())
    wholes = _all_reduce(operation, tensors, scale, groups)
    return [_rows(torch.stack(whole.chunk(count, dim)), [position])[0].clone() for whole in wholes]


def _gather_group(tensor: Tensor, groups: Groups, label: str) -> list[Tensor]:
    stacked = primitives.gather(tensor, xr.world_size(), label)
    return list((_rows(stacked, _own_group(groups)) if groups else stacked).unbind())


def _rows(tensor: Tensor, indices: list[int]) -> Tensor:
    """The indices are data, since a TPU's own collective is the same graph on every rank."""
    return tensor.index_select(0, _as_data(indices, tensor.device))


def _own_group(groups: Groups) -> list[int]:
    return next((group for group in groups if xr.global_ordinal() in group), list(range(xr.world_size())))


def _write(outputs: list[Tensor], values: list[Tensor], token: Any = None) -> Any:
    with torch.no_grad():
        for output, value in zip(outputs, values, strict=True):
            output.copy_(value)
    return token


def _refusal(name: str) -> Callable[..., None]:
    def refuse(*_: Any, **__: Any) -> None:
        raise EmulatorError(
            f"The emulator does not support the collective `{name}`. It has all_reduce, all_gather and reduce_scatter,"
            " and what torch_xla builds from them. Run this program on a TPU."
        )

    return refuse
