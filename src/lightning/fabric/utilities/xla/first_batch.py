import functools
from collections.abc import Callable, Iterator
from typing import Any, Optional

from lightning.fabric.utilities.xla.batch_loader import _batch_loader_class


def _watch_first_batch(loader: Any, watcher: Callable[[Any], None]) -> None:
    """Shows ``watcher`` the first batch that a device loader ever reads, before it is moved."""
    if type(loader) is _batch_loader_class():
        loader.__class__, loader._watcher = _watched_loader_class(), watcher


@functools.cache
def _watched_loader_class() -> type:
    class _WatchedLoader(_batch_loader_class()):  # type: ignore[misc]
        _watcher: Optional[Callable[[Any], None]]

        def _parcels(self) -> Iterator:
            for tensors, parcel in super()._parcels():
                if self._watcher is not None:
                    self._watcher(parcel._batch)
                    self._watcher = None
                yield tensors, parcel

    return _WatchedLoader
