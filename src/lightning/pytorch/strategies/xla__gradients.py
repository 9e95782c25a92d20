from collections.abc import Generator
from contextlib import contextmanager

from typing_extensions import override

from lightning.fabric.utilities.xla.gradients import _accumulating_gradients, _Owners
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    @contextmanager
    def block_backward_sync(self) -> Generator:
        with _accumulating_gradients():
            yield

    def _weight_owners(self) -> _Owners:
        optimizers = {f"optimizer {index}": optimizer for index, optimizer in enumerate(self.optimizers)}
        return {type(self.lightning_module).__name__: self.lightning_module, **optimizers}
