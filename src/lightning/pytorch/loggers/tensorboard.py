from lightning.pytorch.loggers import tensorboard as upstream
from lightning_tpu.graft import Amend, original


class TensorBoardLogger(upstream.TensorBoardLogger, metaclass=Amend):
    _has_picked_version = False

    def _get_next_version(self) -> int:
        self._has_picked_version = True
        return original(TensorBoardLogger._get_next_version)(self)
