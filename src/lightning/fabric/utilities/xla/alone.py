"""Keeps a strategy for one device from talking to others, as inside ``torch_xla.launch`` with a fold on each chip."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.xla.device import _device
from lightning.fabric.utilities.xla.patches.metrics import _metrics


@contextmanager
def _alone() -> Iterator[None]:
    with _overriding(_device, is_alone=True), _overriding(_metrics, cover_all_ranks=False):
        yield
