"""Makes a step of each batch that a loader of Fabric's gives."""

from collections.abc import Iterator
from typing import Any

from typing_extensions import override

from lightning.fabric.utilities.slowness.shapes import _Shapes, _shapes
from lightning.fabric.utilities.slowness.watch import _LOOP, _SlownessWatch
from lightning.fabric.wrappers import _FabricDataLoader


class _WatchedDataLoader(_FabricDataLoader):
    _watch: _SlownessWatch

    @override
    def __iter__(self) -> Iterator[Any]:
        if not (slowness := self._watch.slowness()):
            yield from super().__iter__()
            return
        # Unlike an `id`, this is not reused for the loader of a later fold
        source = vars(self).setdefault("_series_key", object())
        slowness.end_step()
        try:
            for batch in super().__iter__():
                own = slowness.open_batches[source] = _shapes(batch, "batch")
                others = [shapes for shapes in slowness.open_batches.values() if shapes is not own]
                slowness.begin_step(_LOOP, source, _joined(own, others))
                yield batch
        finally:
            slowness.open_batches.pop(source, None)
            slowness.end_epoch(_LOOP, source)


def _joined(own: _Shapes, others: list[_Shapes]) -> _Shapes:
    joined = dict(own)
    for number, shapes in enumerate(others, 1):
        joined.update(((f"other_loader_{number}_{form}", *keys), shape) for (form, *keys), shape in shapes.items())
    return joined
