from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.step_watch import _StepWatch
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    _graph_control = _GraphControl()
    _step_watch = _StepWatch()
    # Whether a prediction writer gathers unless it is told not to
    _gathers_predictions = False
    # Whether evaluation repeats rows to give all ranks equal shares, or `None` if the strategy offers no choice
    _pad_eval: Optional[bool] = None
    # Whether rank 0 tells the others before each step, through `torch.distributed`, if it has received SIGTERM
    _broadcasts_sigterm = True
    # Whether the learning rate finder goes by the loss of all ranks, and not by that of rank 0
    _tunes_on_mean_loss = False

    def _without_collectives(self, reason: str) -> AbstractContextManager:
        """For a step that only some ranks run: inside, a collective is an error that gives ``reason``."""
        return nullcontext()

    def _sync_buffers(self, statistics: bool = True) -> None:
        """Gives all ranks the buffers of rank 0, where no wrapper of the module does. Every rank calls it.

        Args:
            statistics: Whether to include those of normalization layers, which only evaluation reads.

        """

    def _compare_replicas(self) -> None:
        """Warns if the ranks' weights differ. Every rank calls it at the end of a training epoch."""

    def _differs_between_hosts(self, path: _PATH) -> bool:
        """Whether some host is known to lack rank 0's file, or to have another one under its name."""
        return False

    def _from_rank_zero(self, function: Callable[[], Any]) -> Any:
        """Calls ``function``. Where only rank 0 can see the files, all ranks get the result of its call."""
        return function()
