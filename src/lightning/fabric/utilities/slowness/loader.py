"""Makes a step of each batch that a loader of Fabric's gives."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from typing_extensions import override

from lightning.fabric.wrappers import _FabricDataLoader


class _WatchedDataLoader(_FabricDataLoader):
    _as_steps: Callable[[Iterator, Hashable], Iterator]

    @override
    def __iter__(self) -> Iterator[Any]:
        # Unlike an `id`, this key is not reused for the loader of a later fold
        yield from self._as_steps(super().__iter__(), vars(self).setdefault("_series_key", object()))
