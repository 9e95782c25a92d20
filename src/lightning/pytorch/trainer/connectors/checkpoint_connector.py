import functools
from collections.abc import Callable
from typing import Any, Optional

from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.loops.resuming.checkpoints import _KEY, _saved_state, _state_for_checkpoint, _undo_early_end
from lightning.pytorch.loops.resuming.experiments import _experiment_of, _take_latest_checkpoint
from lightning.pytorch.trainer.connectors import checkpoint_connector as upstream
from lightning.pytorch.trainer.states import TrainerFn
from lightning_tpu.graft import Amend, original


def _reading_on_rank_zero(resume_start: Callable[..., None]) -> Callable[..., None]:
    """Where the hosts' files differ, all ranks get that of rank 0."""

    @functools.wraps(resume_start)
    def call(self: Any, checkpoint_path: Optional[_PATH] = None, *args: Any, **kwargs: Any) -> None:
        def load() -> dict[str, Any]:
            resume_start(self, checkpoint_path, *args, **kwargs)
            return self._loaded_checkpoint

        if checkpoint_path and self.trainer.strategy._differs_between_hosts(checkpoint_path):
            self._ckpt_path, self._loaded_checkpoint = checkpoint_path, self.trainer.strategy._from_rank_zero(load)
        else:
            load()

    return call


def _with_state_for_resuming(dump: Callable[..., dict]) -> Callable[..., dict]:
    @functools.wraps(dump)
    def call(self: Any, weights_only: Optional[bool] = None) -> dict:
        state = None if weights_only else _state_for_checkpoint(self.trainer)
        checkpoint = dump(self, weights_only)
        if state is not None and "loops" in checkpoint:
            checkpoint[_KEY] = state
        return checkpoint

    return call


class _CheckpointConnector(upstream._CheckpointConnector, metaclass=Amend):
    # What the last `fit` on a TPU has trained
    _experiment = ""
    _took_last = False

    resume_start = _reading_on_rank_zero(upstream._CheckpointConnector.resume_start)

    def _select_ckpt_path(
        self, state_fn: TrainerFn, ckpt_path: Optional[_PATH], model_provided: bool, model_connected: bool
    ) -> Optional[_PATH]:
        ckpt_path = original(_CheckpointConnector._select_ckpt_path)(
            self, state_fn, ckpt_path, model_provided, model_connected
        )
        # With a disk per host, only rank 0 can find the checkpoints that it has saved
        return self.trainer.strategy._from_rank_zero(lambda: ckpt_path)

    def _parse_ckpt_path(
        self, state_fn: TrainerFn, ckpt_path: Optional[_PATH], model_provided: bool, model_connected: bool
    ) -> Optional[_PATH]:
        if state_fn == TrainerFn.FITTING and self.trainer.strategy._resumes_exactly:
            # An earlier `fit` of this Trainer may have changed the module
            earlier, self._experiment = self._experiment, _experiment_of(self.trainer)
            self._took_last = ckpt_path == "last"
            if self._took_last:
                found = _take_latest_checkpoint(self.trainer, {earlier, self._experiment})
                if path := self.trainer.strategy.broadcast(found):  # ranks that each run the script may differ
                    return path

        return original(_CheckpointConnector._parse_ckpt_path)(
            self, state_fn, ckpt_path, model_provided, model_connected
        )

    def restore_model(self) -> None:
        if self.trainer.state.fn == TrainerFn.FITTING and self.trainer.strategy._resumes_exactly:
            _undo_early_end(self._loaded_checkpoint)
        original(_CheckpointConnector.restore_model)(self)

    def restore_loops(self) -> None:
        trainer = self.trainer
        if self._loaded_checkpoint and trainer.strategy._resumes_exactly:
            trainer.fit_loop._final_state = None
            if trainer.state.fn == TrainerFn.FITTING and trainer.fit_loop._record is None:  # and so not for a tuner
                trainer.fit_loop._saved_state = _saved_state(self._loaded_checkpoint)
        original(_CheckpointConnector.restore_loops)(self)

    dump_checkpoint = _with_state_for_resuming(upstream._CheckpointConnector.dump_checkpoint)
