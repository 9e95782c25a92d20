"""Finds what differs between the ranks after a launch, so that no later one gives a rank's share to all."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Optional

import torch
from torch.nn import Module
from torch.utils.data import DataLoader, Dataset, Sampler

from lightning.fabric.strategies.launchers.supervised.pickling import _Pickled, _Sender
from lightning.fabric.strategies.launchers.supervised.snapshot import _MODULE_TABLES, _Snapshot
from lightning.fabric.strategies.launchers.supervised.watches import _is_library_class, _is_own_class
from lightning.fabric.utilities.describing import _ITEMS, _checksum_of
from lightning.fabric.utilities.metric_states import _fed_states, _merged_state, _metrics_in, _set_state

_DATA = (Dataset, DataLoader, Sampler)
_Key = tuple[int, str, str]  # a root's position, the name of a submodule of it, and that of an attribute


def _holders(roots: Sequence[Any]) -> dict[tuple[int, str], Any]:
    """The roots that are not Lightning's or PyTorch's, and the script's own submodules."""
    found = {}
    for index, root in enumerate(roots):
        for path, holder in root.named_modules() if isinstance(root, Module) else [("", root)]:
            is_wanted = _is_own_class(type(holder)) or (not path and _is_library_class(type(holder)))
            if is_wanted and hasattr(holder, "__dict__") and not hasattr(type(holder), "add_state"):  # no torchmetric
                found[index, path] = holder
    return found


def _attributes(roots: Sequence[Any]) -> Iterator[tuple[_Key, Any]]:
    for place, holder in _holders(roots).items():
        yield from (((*place, name), value) for name, value in list(vars(holder).items()) if name not in _MODULE_TABLES)


def _holds_data(value: Any) -> bool:
    items = dict.values(value) if type(value) is dict else value if type(value) in (list, tuple) else [value]
    return any(issubclass(type(item), _DATA) for item in islice(items, _ITEMS))


def _sample_attributes(roots: Sequence[Any]) -> dict[_Key, int]:
    return {key: _checksum_of(value, reads_device=True) for key, value in _attributes(roots)}


def _differing(samples: Sequence[dict[_Key, int]]) -> set[_Key]:
    return {key for own in samples for key in own if any(other.get(key) != own[key] for other in samples)}


class _ShareSender(_Sender):
    def __init__(self, file: io.BytesIO, buffers: list, snapshot: _Snapshot) -> None:
        super().__init__(
            file, buffers, {id(obj): snapshot.known[id(obj)] for obj in (*snapshot.roots, *snapshot.constants)}
        )
        self.referred: set[int] = set()

    def persistent_id(self, obj: Any) -> Optional[int]:
        if (number := super().persistent_id(obj)) is not None:
            self.referred.add(number)
        return number


def _pack_share(holder: Any, name: str, snapshot: _Snapshot) -> Optional[tuple[_Pickled, set[int]]]:
    """A rank's value, and the numbers of the roots and constants that it refers to. ``None`` if it has no value."""
    if name not in vars(holder):
        return None
    data, buffers = io.BytesIO(), []  # type: ignore[var-annotated]
    (sender := _ShareSender(data, buffers, snapshot)).dump(vars(holder)[name])
    return _Pickled(data.getvalue(), buffers), sender.referred


def _synced_metrics(roots: Sequence[Any]) -> dict[str, Any]:
    found = _metrics_in({str(index): root for index, root in enumerate(roots)})
    return {path: metric for path, metric in found.items() if metric.sync_on_compute and not metric._is_synced}


def _merge_metrics(roots: Sequence[Any], ranks: Sequence[dict[str, Any]]) -> None:
    """Takes each rank's ``_fed_states``."""
    for path, metric in _synced_metrics(roots).items():
        if states := [its[path] for its in ranks if path in its]:
            _set_state(metric, _merged_state(metric, states))


def _leave_metrics_to_rank_zero(roots: Sequence[Any], rank: int) -> None:
    """What a metric holds at a launch must count once when the ranks' states are summed."""
    metrics = _synced_metrics(roots)
    for metric in map(metrics.__getitem__, _fed_states(metrics)):
        empty: dict[str, Any] = {
            name: it.clone() if isinstance(it, torch.Tensor) else [] for name, it in metric._defaults.items()
        }
        _set_state(metric, {**empty, "_update_count": 0} if rank else {})
