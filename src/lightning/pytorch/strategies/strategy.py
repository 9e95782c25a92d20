from contextlib import AbstractContextManager, nullcontext
from typing import Any, Callable, Optional

import lightning.pytorch as pl
from lightning.fabric.utilities.graph_control import _GraphControl
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies import strategy as upstream
from lightning_tpu.graft import Amend


class Strategy(upstream.Strategy, metaclass=Amend):
    # Whether a prediction writer gathers unless it is told not to
    _gathers_predictions = False
    # Whether evaluation repeats rows to give all ranks equal shares, or `None` if the strategy offers no choice
    _pad_eval: Optional[bool] = None
    _graph_control = _GraphControl()

    def _gather_results(self, results: Any) -> list[Any]:
        """Every rank's account of what it has logged. A strategy that offers ``_pad_eval=False`` implements it."""
        raise NotImplementedError

    def _without_collectives(self, reason: str) -> AbstractContextManager:
        """For a step that only some ranks run: inside, a collective is an error that gives ``reason``."""
        return nullcontext()

    def _differs_between_hosts(self, path: _PATH) -> bool:
        """Whether some host is known to lack rank 0's file, or to have another one under its name."""
        return False

    def _from_rank_zero(self, function: Callable[[], Any]) -> Any:
        """Calls ``function``. Where only rank 0 can see the files, all ranks get the result of its call."""
        return function()

    def _ranks_stop_here(self, trainer: "pl.Trainer") -> Optional[bool]:
        """Whether all ranks agree to stop for a signal at this point, or ``None`` to leave it to each process."""
        return None
