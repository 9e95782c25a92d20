from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    def _run_with_next_step(self) -> None:
        """Lets a lazy device keep what has followed the optimizer's step for the graph of the next batch."""
