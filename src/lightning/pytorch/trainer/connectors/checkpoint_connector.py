from typing import Optional

from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla_objects import _broadcast_object
from lightning.fabric.utilities.xla_pod import _is_pod
from lightning.pytorch.trainer.connectors import checkpoint_connector as upstream
from lightning.pytorch.trainer.states import TrainerFn
from lightning_tpu.graft import Amend, original


class _CheckpointConnector(upstream._CheckpointConnector, metaclass=Amend):
    def _select_ckpt_path(
        self, state_fn: TrainerFn, ckpt_path: Optional[_PATH], model_provided: bool, model_connected: bool
    ) -> Optional[_PATH]:
        ckpt_path = original(_CheckpointConnector._select_ckpt_path)(
            self, state_fn, ckpt_path, model_provided, model_connected
        )
        # With a disk per host, only rank 0 can find the checkpoints that it has saved
        return _broadcast_object(ckpt_path, src=0) if _is_pod() else ckpt_path
