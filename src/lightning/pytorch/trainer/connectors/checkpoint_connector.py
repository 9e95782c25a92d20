from typing import Any, Optional

from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.trainer.connectors import checkpoint_connector as upstream
from lightning.pytorch.trainer.states import TrainerFn
from lightning_tpu.graft import Amend, original


class _CheckpointConnector(upstream._CheckpointConnector, metaclass=Amend):
    def resume_start(self, checkpoint_path: Optional[_PATH] = None, weights_only: Optional[bool] = None) -> None:
        if checkpoint_path and self.trainer.strategy._differs_between_hosts(checkpoint_path):

            def load() -> dict[str, Any]:
                with upstream.pl_legacy_patch():  # it holds a lock, so no collective may run inside
                    content = self.trainer.strategy.load_checkpoint(checkpoint_path, weights_only=weights_only)
                return upstream._pl_migrate_checkpoint(content, checkpoint_path)

            self._ckpt_path, self._loaded_checkpoint = checkpoint_path, self.trainer.strategy._from_rank_zero(load)
            return

        original(_CheckpointConnector.resume_start)(self, checkpoint_path, weights_only)

    def _select_ckpt_path(
        self, state_fn: TrainerFn, ckpt_path: Optional[_PATH], model_provided: bool, model_connected: bool
    ) -> Optional[_PATH]:
        ckpt_path = original(_CheckpointConnector._select_ckpt_path)(
            self, state_fn, ckpt_path, model_provided, model_connected
        )
        # With a disk per host, only rank 0 can find the checkpoints that it has saved
        return self.trainer.strategy._from_rank_zero(lambda: ckpt_path)
