from typing_extensions import override

from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank, _shares_process
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_distributed(self) -> None:
        if _shares_process():
            _set_thread_rank(self.global_rank)
            return
        original(XLAStrategy.setup_distributed)(self)

    @override
    def remove_checkpoint(self, filepath: _PATH) -> None:
        if self.is_global_zero:  # which saved it, and need not be local rank 0 of any host
            self.checkpoint_io.remove_checkpoint(filepath)
