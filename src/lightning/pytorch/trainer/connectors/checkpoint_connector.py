import functools
from collections.abc import Callable
from typing import Any, Optional

from lightning.fabric.utilities.types import _PATH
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


class _CheckpointConnector(upstream._CheckpointConnector, metaclass=Amend):
    resume_start = _reading_on_rank_zero(upstream._CheckpointConnector.resume_start)

    def _select_ckpt_path(
        self, state_fn: TrainerFn, ckpt_path: Optional[_PATH], model_provided: bool, model_connected: bool
    ) -> Optional[_PATH]:
        ckpt_path = original(_CheckpointConnector._select_ckpt_path)(
            self, state_fn, ckpt_path, model_provided, model_connected
        )
        # With a disk per host, only rank 0 can find the checkpoints that it has saved
        return self.trainer.strategy._from_rank_zero(lambda: ckpt_path)
