from typing import Any, Optional

from lightning.pytorch.loops import evaluation_loop as upstream
from lightning.pytorch.loops.evaluation.run import _Evaluation
from lightning.pytorch.loops.evaluation.wrappers import (
    _after_loader,
    _in_turn,
    _noted_by_fit,
    _on_all_ranks,
    _then_planned,
    _with_all_rows,
)
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from lightning_tpu.graft import Amend, original


class _EvaluationLoop(upstream._EvaluationLoop, metaclass=Amend):
    # The current run, where several ranks stand for one device
    _shared: Optional[_Evaluation] = None
    # Whether the user has been told why the ranks don't share the work
    _has_said_why = False

    run = _noted_by_fit(_on_all_ranks(upstream._EvaluationLoop.run))
    setup_data = _then_planned(upstream._EvaluationLoop.setup_data)
    _evaluation_step = _in_turn(upstream._EvaluationLoop._evaluation_step)
    _store_dataloader_outputs = _after_loader(upstream._EvaluationLoop._store_dataloader_outputs)
    on_run_end = _with_all_rows(upstream._EvaluationLoop.on_run_end)

    def _on_evaluation_epoch_start(self, *args: Any, **kwargs: Any) -> None:
        original(_EvaluationLoop._on_evaluation_epoch_start)(self, *args, **kwargs)
        # After the hooks, which may swap in averaged weights, and before the steps, which some ranks may not run
        if self._trainer_fn == TrainerFn.FITTING and self._stage == RunningStage.VALIDATING:
            self.trainer.strategy._sync_buffers()
            self.trainer.strategy._graph_control.flush()
        if self._shared is not None:
            self._shared.start()

    def _on_evaluation_end(self, *args: Any, **kwargs: Any) -> None:
        if (record := self.trainer.fit_loop._record) is not None:
            record.note_validated()
        original(_EvaluationLoop._on_evaluation_end)(self, *args, **kwargs)
