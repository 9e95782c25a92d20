from lightning.fabric.utilities.xla.open_graph import _leave_graph_open
from lightning.pytorch.strategies import xla as upstream
from lightning_tpu.graft import Amend


class XLAStrategy(upstream.XLAStrategy, metaclass=Amend):
    def _run_with_next_step(self) -> None:
        _leave_graph_open()
