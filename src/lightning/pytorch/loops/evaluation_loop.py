from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Optional

from typing_extensions import override

from lightning.pytorch.loops import evaluation_loop as upstream
from lightning.pytorch.loops.exact_evaluation import _align_results, _all_ranks_have, _enter_uneven_step
from lightning.pytorch.trainer.connectors.logger_connector.result import _OUT_DICT
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from lightning_tpu.graft import Amend, original


class _EvaluationLoop(upstream._EvaluationLoop, metaclass=Amend):
    _uneven_step: Optional[ExitStack] = None

    @property
    def _is_unpadded(self) -> bool:
        return self.trainer.strategy._pad_eval is False

    def _on_evaluation_epoch_start(self, *args: Any, **kwargs: Any) -> None:
        original(_EvaluationLoop._on_evaluation_epoch_start)(self, *args, **kwargs)
        # After the hooks, which may swap in averaged weights, and before the steps, which some ranks may not run
        if self._trainer_fn == TrainerFn.FITTING and self._stage == RunningStage.VALIDATING:
            self.trainer.strategy._sync_buffers()
            self.trainer.strategy._graph_control.flush()

    def on_run_end(self) -> list[_OUT_DICT]:
        if self._is_unpadded:
            self._finish_dataloaders(self.num_dataloaders if self._is_sequential else 1)
        return original(_EvaluationLoop.on_run_end)(self)

    def _store_dataloader_outputs(self) -> None:
        if self._is_unpadded:  # a rank without batches would skip a loader, so `_finish_dataloaders` does this
            return
        original(_EvaluationLoop._store_dataloader_outputs)(self)

    def _finish_dataloaders(self, count: int) -> None:
        """Reduces what was logged for the first ``count`` loaders, whether or not this rank had a batch of each."""
        connector = self.trainer._logger_connector
        for index in range(len(self._logged_outputs), count):
            self._results.dataloader_idx = index if self._is_sequential and self.num_dataloaders > 1 else None
            connector.epoch_end_reached()
            _align_results(self.trainer)
            self._logged_outputs.append(connector.update_eval_epoch_metrics())

    def _evaluation_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Optional[Iterator]
    ) -> None:
        if self._is_unpadded and self._combined_loader is not None:
            self._finish_dataloaders(dataloader_idx)
            if not _all_ranks_have(self._combined_loader.flattened[dataloader_idx], batch_idx):
                self._uneven_step = _enter_uneven_step(self.trainer, batch_idx)
        original(_EvaluationLoop._evaluation_step)(self, batch, batch_idx, dataloader_idx, dataloader_iter)

    @override
    def on_iteration_done(self) -> None:
        if self._uneven_step is not None:
            self._uneven_step.close()
            self._uneven_step = None
        super().on_iteration_done()
