from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.ranks import _Ranks, _ranks_of
from lightning.fabric.utilities.step_watch import _StepWatch
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    _graph_control = _GraphControl()
    _step_watch = _StepWatch()
    # The `i` of `devices=[i]`
    _chosen_core: Optional[int] = None
    # Whether a prediction writer gathers unless it is told not to
    _gathers_predictions = False
    _ranks: Optional[_Ranks] = None
    # Whether evaluation repeats rows to give those ranks equal shares, if the script has chosen
    _pad_eval: Optional[bool] = None
    # Whether an iterable gives each of them its own part already, or `None` to find that out
    _sharded_streams: Optional[bool] = None
    # Whether a forward takes all ranks, so that none can run a step alone
    _shards_model = False
    # Whether rank 0 tells the others before each step, through `torch.distributed`, if it has received SIGTERM
    _broadcasts_sigterm = True
    # Whether SIGTERM saves a checkpoint, and checkpoints hold what it takes to go on from the next batch
    _resumes_exactly = False
    # Whether the learning rate finder goes by the loss of all ranks, and not by that of rank 0
    _tunes_on_mean_loss = False

    def post_training_step(self) -> None:
        if _ranks_of(self) is not None:
            self.lightning_module.trainer._logger_connector._share_after_step()  # type: ignore[union-attr]

    def _own_world(self) -> AbstractContextManager:
        """Around a run. Inside, a strategy for one device hides any ranks that its process is one of."""
        return nullcontext()

    def _skip_backward(self) -> None:
        """For a rank whose step has returned no loss: joins what the other ranks do after their backward."""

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
