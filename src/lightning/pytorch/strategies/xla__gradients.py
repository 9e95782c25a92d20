from collections.abc import Generator
from contextlib import contextmanager

from typing_extensions import override

from lightning.fabric.utilities.replicas import _Owners, _owners_of
from lightning.fabric.utilities.xla.gradients import _accumulating_gradients
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    @contextmanager
    def block_backward_sync(self) -> Generator:
        with _accumulating_gradients():
            yield

    def _weight_owners(self) -> _Owners:
        return _owners_of(self.lightning_module, self.optimizers)  # type: ignore[arg-type]
