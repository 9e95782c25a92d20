from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from lightning.fabric.utilities.overriding import _overriding
from lightning.fabric.utilities.rank_context import _context
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @contextmanager
    def _as_one_device(self) -> Iterator[None]:
        with (
            super()._as_one_device(),  # type: ignore[misc]
            self._process_group_of_one(),
            _overriding(_context, syncs_metrics=False, progress=None),
        ):
            yield

    def _process_group_of_one(self) -> AbstractContextManager:
        """Inside, ``torch.distributed`` knows no other rank."""
        return nullcontext()
