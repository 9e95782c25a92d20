from typing import Any

from lightning.pytorch.loops import evaluation_loop as upstream
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from lightning_tpu.graft import Amend, original


class _EvaluationLoop(upstream._EvaluationLoop, metaclass=Amend):
    def _on_evaluation_epoch_start(self, *args: Any, **kwargs: Any) -> None:
        original(_EvaluationLoop._on_evaluation_epoch_start)(self, *args, **kwargs)
        # After the hooks, which may swap in averaged weights, and before the steps, which some ranks may not run
        if self._trainer_fn == TrainerFn.FITTING and self._stage == RunningStage.VALIDATING:
            self.trainer.strategy._sync_buffers()
            self.trainer.strategy._graph_control.flush()
