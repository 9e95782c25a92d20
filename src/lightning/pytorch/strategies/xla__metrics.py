from collections.abc import Iterator
from contextlib import contextmanager

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _context
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        with super()._as_one_device(), _overriding(_context, syncs_metrics=False, progress=None):  # type: ignore[misc]
            yield
