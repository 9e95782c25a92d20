from typing_extensions import override

from lightning.fabric.strategies import xla as upstream
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _set_thread_rank, _shares_process
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        original(XLAStrategy.setup_environment)(self)
        if _shares_process():
            _set_thread_rank(self.global_rank)
            self.barrier()  # the other thread may be just after the assignment above
