import torch

from lightning.pytorch.trainer.connectors.logger_connector import result as upstream
from lightning.pytorch.trainer.connectors.logger_connector.result import _VALUE
from lightning_tpu.graft import Amend, original


class _ResultCollection(upstream._ResultCollection, metaclass=Amend):
    # In a step that only some ranks run, a value of the step is this rank's own
    _is_uneven_step = False

    @torch.compiler.disable
    def update_metrics(self, key: str, value: _VALUE, batch_size: int) -> None:
        sync = self[key].meta.sync
        should_sync = sync.should
        if self._is_uneven_step:
            sync.should = False
        original(_ResultCollection.update_metrics)(self, key, value, batch_size)
        if self._is_uneven_step:
            sync.should = should_sync
