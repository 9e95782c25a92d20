from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    def _sync_buffers(self, statistics: bool = True) -> None:
        """Gives all ranks the buffers of rank 0, where no wrapper of the module does. Every rank calls it.

        Args:
            statistics: Whether to include those of normalization layers, which only evaluation reads.

        """

    def _compare_replicas(self) -> None:
        """Warns if the ranks' weights differ. Every rank calls it at the end of a training epoch."""
