from lightning.pytorch.trainer.connectors import data_connector as upstream
from lightning.pytorch.trainer.states import RunningStage
from lightning_tpu.graft import Amend, original


class _DataConnector(upstream._DataConnector, metaclass=Amend):
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if mode == RunningStage.PREDICTING and self._deals_batches(dataloader):
            from lightning.pytorch.loops.prediction_sharding import _deal_batches

            return _deal_batches(dataloader, self.trainer)

        return original(_DataConnector._prepare_dataloader)(self, dataloader, shuffle, mode)
