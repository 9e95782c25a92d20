from typing_extensions import override

from lightning.fabric.utilities.xla.two_ranks.scalars import _read_scalars_without_the_gil
from lightning.fabric.utilities.xla.two_ranks.thread_rank import _shares_process
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend, original


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    @override
    def setup_environment(self) -> None:
        if _shares_process():
            _read_scalars_without_the_gil()
        original(XLAStrategy.setup_environment)(self)
